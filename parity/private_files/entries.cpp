// Making, removing and renaming the entries of folders.
#include <cstdio>

#include "calls.hpp"
#include "listing.hpp"
#include "permissions.hpp"
#include "plain_folders.hpp"
#include "store.hpp"

namespace lockstep::private_files {
namespace {

/// A symbolic link may take the place of a real folder that has gone.
Result noted(Result result) {
  note_change();
  return result;
}

/// Calls `use(folder, path)` with arguments for the real file, or for the side's own.
template <class Use>
Result on_writable(const Place& place, const Use& use) {
  return place.real ? place.reach(use) : use(AT_FDCWD, place.own_path().c_str());
}

template <class Make>
Result make_entry(int folder, const char* path, mode_t type, const Make& make) {
  const Place place(folder, path, Last::entry);
  if (place.error == -ENOTDIR && place.ends_in_slash) return -EEXIST;
  if (place.error == 0 && !place.exists() && place.ends_in_slash && type != S_IFDIR) return -ENOENT;
  const Result result = prepare_entry(place);
  return result < 0 ? result : on_writable(place, make);
}

/// What the kernel would say, which cannot see the originals among the side's own files.
Result check_renaming(const Place& from, const Place& to, unsigned flags) {
  const bool exchanges = (flags & RENAME_EXCHANGE) != 0;
  if ((flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) != 0) return -EINVAL;
  if (from.ends_in_dots || to.ends_in_dots) return -EBUSY;
  if (!from.exists() || (exchanges && !to.exists()) || (to.real && to.path.size() == 0)) return -ENOENT;
  if (to.exists() && (flags & RENAME_NOREPLACE) != 0) return -EEXIST;
  if (!from.is_folder() && to.ends_in_slash && !exchanges) return -ENOTDIR;
  if (from.path.text() == to.path.text()) return 0;
  if (is_within(to.path.text(), from.path.text())) return -EINVAL;
  if (is_within(from.path.text(), to.path.text())) return exchanges ? -EINVAL : -ENOTEMPTY;
  if (const Result result = check_entry(from); result < 0) return result;
  if (const Result result = check_entry(to); result < 0) return result;
  if (!to.exists() || exchanges) return 0;
  if (from.is_folder() != to.is_folder()) return to.is_folder() ? -EISDIR : -ENOTDIR;
  return to.is_folder() ? require_empty(to) : 0;
}

/// The side's own files may lie on another file system than a real folder, though the originals do not.
Result move_by_copy(const Path& from, const Path& to) {
  const Path copy(parent_of(to.text()), "/.lockstep-", kernel(SYS_gettid));
  if (const Result result = copy_file(from.c_str(), copy.c_str(), Bytes::keep); result < 0) return result;
  const Result result = kernel(SYS_renameat2, AT_FDCWD, copy.c_str(), AT_FDCWD, to.c_str(), 0);
  kernel(SYS_unlinkat, AT_FDCWD, result == 0 ? from.c_str() : copy.c_str(), 0);
  return result;
}

Path writable_path(const Place& place) { return Path(place.real ? "" : settings().files, place.path); }

}  // namespace

Result prepare_entry(const Place& place) {
  if (place.error < 0 || place.real) return place.error;
  if (place.exists()) return -EEXIST;
  const Result result = check_entry(place);
  return result < 0 ? result : make_parents(place);
}

Result make_folder_at(int folder, const char* path, mode_t mode) {
  return make_entry(folder, path, S_IFDIR,
                    [&](int base, const char* name) { return kernel(SYS_mkdirat, base, name, mode); });
}

Result make_node_at(int folder, const char* path, mode_t mode, dev_t device) {
  return make_entry(folder, path, mode & S_IFMT,
                    [&](int base, const char* name) { return kernel(SYS_mknodat, base, name, mode, device); });
}

Result symlink_at(const char* target, int folder, const char* path) {
  return make_entry(folder, path, S_IFLNK,
                    [&](int base, const char* name) { return kernel(SYS_symlinkat, target, base, name); });
}

Result link_at(int from_folder, const char* from_path, int to_folder, const char* to_path, int flags) {
  if (Path path; (flags & AT_EMPTY_PATH) != 0 && *from_path == '\0' && is_on_original(from_folder, path))
    return link_at(AT_FDCWD, path.c_str(), to_folder, to_path, 0);
  const Place from(from_folder, from_path, (flags & AT_SYMLINK_FOLLOW) != 0 ? Last::follow : Last::keep);
  if (from.error < 0) return from.error;
  if (!from.real && !from.exists()) return -ENOENT;
  return make_entry(to_folder, to_path, from.type, [&](int to_base, const char* to_name) {
    if (const Result result = from.is_folder() ? -EPERM : make_own(from); result < 0) return result;
    return on_writable(
        from, [&](int base, const char* name) { return kernel(SYS_linkat, base, name, to_base, to_name, flags); });
  });
}

Result unlink_at(int folder, const char* path, int flags) {
  const Place place(folder, path, Last::entry);
  const auto unlink = [&](int base, const char* name) { return noted(kernel(SYS_unlinkat, base, name, flags)); };
  if (place.real || place.error < 0 || !place.exists()) return place.reach(unlink);
  const bool wants_folder = (flags & AT_REMOVEDIR) != 0;
  if (place.ends_in_dots) return wants_folder ? -EINVAL : -EISDIR;
  if (const Result result = check_entry(place); result < 0) return result;
  if (place.is_folder() != wants_folder) return wants_folder ? -ENOTDIR : -EISDIR;
  if (const Result result = wants_folder && place.original ? require_empty(place) : 0; result < 0) return result;
  if (const Result result = hide_original(place); result < 0) return result;
  return place.own ? unlink(AT_FDCWD, place.own_path().c_str()) : 0;
}

Result rename_at(int from_folder, const char* from_path, int to_folder, const char* to_path, unsigned flags) {
  const Place from(from_folder, from_path, Last::entry);
  const Place to(to_folder, to_path, Last::entry);
  if (from.error < 0 || to.error < 0) return from.error < 0 ? from.error : to.error;
  const bool exchanges = (flags & RENAME_EXCHANGE) != 0;
  // As between file systems, whereupon `mv` and `shutil.move` go file by file.
  if (from.is_folder() && holds_boundary(from.path.text())) return -EXDEV;
  if (exchanges && to.is_folder() && holds_boundary(to.path.text())) return -EXDEV;
  const auto rename = [&] {
    return on_writable(from, [&](int base, const char* name) {
      return on_writable(to, [&](int to_base, const char* to_name) {
        return noted(kernel(SYS_renameat2, base, name, to_base, to_name, flags));
      });
    });
  };
  if (from.real && to.real) return rename();
  if (const Result result = check_renaming(from, to, flags); result < 0) return result;
  if (from.path.text() == to.path.text()) return 0;
  if (const Result result = make_tree_own(from); result < 0) return result;
  if (const Result result = exchanges ? make_tree_own(to) : make_parents(to); result < 0) return result;
  if (const Result result = hide_original(from); result < 0) return result;
  Result result = rename();
  if (result == -EXDEV && !from.is_folder() && !exchanges)
    result = move_by_copy(writable_path(from), writable_path(to));
  return result < 0 ? result : hide_original(to);
}

}  // namespace lockstep::private_files
