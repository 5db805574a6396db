#pragma once

#include "resolve.hpp"

// Changes to the view's folder. Each becomes visible in one step, so processes and threads need no lock.
namespace lockstep::private_files {

enum class Bytes { keep, drop };

/// Gives the side its own copy of an original; of a folder, without the entries.
Result make_own(const Place& place, Bytes bytes = Bytes::keep);
/// With all that is below it.
Result make_tree_own(const Place& place);
/// Makes the folders that lead to the place among the side's own files.
Result make_parents(const Place& place);

Result hide_original(const Place& place);

/// Copies a regular file to a path that must be free, both given as the kernel has them.
Result copy_file(const char* from, const char* to, Bytes bytes);

/// The view's path of the original that a descriptor is open on. False if it is open on anything else.
bool is_on_original(int descriptor, Path& path);
/// Moves a descriptor of a regular original to the side's own copy.
void reopen_on_copy(int descriptor, const Place& place);

}  // namespace lockstep::private_files
