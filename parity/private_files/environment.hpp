#pragma once

#include <cstddef>

// Puts back the variables that a child needs in order to stay in the view.
namespace lockstep::private_files {

/// How many pointers' worth of memory `restore_environment` needs.
std::size_t room_to_restore(char* const* environment);

/// The environment to start a program with. It lives in `room`, and shares the unchanged entries with `environment`.
char** restore_environment(char* const* environment, char** room);

/// For libc's functions that start a shell with this process's own environment.
void restore_own_environment();

}  // namespace lockstep::private_files
