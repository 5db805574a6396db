#pragma once

#include <cstdint>
#include <string_view>

// A plain folder holds only originals, and has no symbolic link on its path. Importing a framework looks up tens of
// thousands of paths in a few of them, so each thread remembers its latest.
namespace lockstep::private_files {

/// Counts the changes, by any process of the side, after which a folder may no longer be plain.
std::uint64_t changes_so_far();
/// To be called after such a change.
void note_change();

/// The folders above it are plain too, up to the one whose path has `top` letters. `changes` is the count from before
/// they were looked at.
void remember_plain(std::string_view folder, std::size_t top, std::uint64_t changes);
/// Its `top`, or 0 if it is not known to be plain.
std::size_t recall_plain(std::string_view folder, std::uint64_t changes);

}  // namespace lockstep::private_files
