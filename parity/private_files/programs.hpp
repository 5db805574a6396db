#pragma once

#include "kernel.hpp"

namespace lockstep::private_files {

/// `execveat`. It uses no heap, so it is safe after `vfork`.
Result execute_at(int folder, const char* path, char* const* arguments, char* const* environment, int flags);

}  // namespace lockstep::private_files
