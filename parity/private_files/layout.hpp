#pragma once

#include <sys/stat.h>

// What the checker and the preloaded library agree on about a view's folder.
namespace lockstep::private_files::layout {

/// The environment variable that names the folder. Without it the library changes nothing.
inline constexpr const char* variable = "LOCKSTEP_VIEW";

/// The side's own files, each under its whole path. They take the place of the originals.
inline constexpr const char* files = "files";
/// Folders under whole paths. One with `hidden_mark` in its mode hides the original there, and all below it, for good.
inline constexpr const char* hidden = "hidden";
inline constexpr mode_t hidden_mark = S_ISVTX;
/// Copies that are under way, the names that sockets were bound to, and the bytecode of the side's own files.
inline constexpr const char* scratch = "scratch";
/// An empty file that is as old as the view.
inline constexpr const char* birth = "birth";
/// An empty file that is there if the side has a supervisor.
inline constexpr const char* supervised = "supervised";
/// A 64-bit counter that all processes of the side map.
inline constexpr const char* changes = "changes";
/// "PROCESS PATH" and a null byte for each regular file that was opened for reading.
inline constexpr const char* reads = "reads";
/// A line for each program that was not started.
inline constexpr const char* refusals = "refusals";
/// Entries that each start with a `Setting` and end in a null byte.
inline constexpr const char* settings = "settings";
inline constexpr int largest_settings = 1 << 16;

enum class Setting : char {
  /// A path below which all is real, or private again. The longest that fits decides, and of equal ones the last.
  real = 'r',
  not_real = 'n',
  /// A path that listings leave out.
  unlisted = 'u',
  /// NAME=VALUE, for a program that is started without that variable.
  fallback = 'v',
  /// NAME=ITEM, for a list with colons that must start with the item, or hold it.
  first_item = 'f',
  last_item = 'l',
  /// The kernel refuses the writes that go past the library.
  backstop = 'b',
  /// The checker's process number. Its child becomes the supervisor.
  checker = 'c',
};

}  // namespace lockstep::private_files::layout
