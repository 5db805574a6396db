#pragma once

#include <cerrno>

#include "settings.hpp"

namespace lockstep::private_files {

/// What becomes of a symbolic link at the end of a path.
enum class Last {
  follow,
  /// Followed only if a slash comes after it, as by `lstat`.
  keep,
  /// Never followed: the call is about the folder's entry, as `unlink` is.
  entry,
};

inline Last last_for(int at_flags) { return (at_flags & AT_SYMLINK_NOFOLLOW) != 0 ? Last::keep : Last::follow; }

/// Where a path leads in the view. Its last component need not exist.
struct Place {
  Place(int folder, const char* given_path, Last last);

  bool exists() const { return own || original; }
  bool is_folder() const { return type == S_IFDIR; }
  /// A folder that has originals, and has had an own entry or a change. It keeps the original's inode.
  bool is_merged() const { return own && original && is_folder(); }

  /// The path by which the kernel finds it, or would find it among the side's own files.
  Path stored() const { return Path(real || (original && (!own || is_folder())) ? "" : settings().files, path); }
  Path own_path() const { return Path(settings().files, path); }

  /// Calls `use(folder, path)` with arguments that lead the kernel here, unless the path has led nowhere.
  template <class Use>
  Result reach(const Use& use) const {
    if (error != 0) return error;
    if (!real && !exists()) return -ENOENT;
    return diverted ? use(AT_FDCWD, stored().c_str()) : use(base, given);
  }

  int base;
  const char* given;
  /// Absolute, without links and dots. Empty outside a view.
  Path path;
  Result error = 0;
  mode_t type = 0;
  /// Whether it is among the side's own files, and whether an original is there that is not hidden.
  bool own = false;
  bool original = false;
  /// The view leaves it to the kernel.
  bool real = false;
  /// Whether the kernel would go another way with the given arguments.
  bool diverted = false;
  bool ends_in_slash = false;
  bool ends_in_dots = false;
};

/// In the supervisor, the thread that /proc/self stands for.
inline constinit long served_thread = 0;

/// Turns a path that the kernel has given out into the view's. Returns whether it was among the side's own files.
bool to_view(Path& path);

/// The kernel's path for a descriptor or `AT_FDCWD`.
Result kernel_path_of(int descriptor, Path& path);

}  // namespace lockstep::private_files
