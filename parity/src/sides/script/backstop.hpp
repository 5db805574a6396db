#pragma once

#include <filesystem>
#include <vector>

// Landlock refuses the writes that go past the preloaded library.
namespace lockstep::parity::script {

/// Whether the kernel's Landlock covers renaming and truncating, as it does from Linux 6.2.
bool has_backstop();

/// From now on this thread and its descendants gain no privileges and, with a backstop, write only below `paths`.
void restrict_thread_to(const std::vector<std::filesystem::path>& paths);

}  // namespace lockstep::parity::script
