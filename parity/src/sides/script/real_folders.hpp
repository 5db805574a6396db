#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace lockstep::parity::script {

/// The system's folders and the user's caches, in which a side with this environment really writes. They are canonical.
/// A cache must be there before the side starts, so a missing one is made, but never inside `working_folder`. Where
/// Inductor has none yet, `environment` gives it one.
std::vector<std::filesystem::path> real_folders(std::map<std::string, std::string>& environment,
                                                const std::filesystem::path& working_folder);

/// By their components alone. A folder lies within itself.
bool lies_within(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace lockstep::parity::script
