// Opening, truncating and locking files.
#include <sys/file.h>
#include <unistd.h>

#include "calls.hpp"
#include "permissions.hpp"
#include "store.hpp"

namespace lockstep::private_files {
namespace {

bool has(int flags, int wanted) { return (flags & wanted) == wanted; }

void note_reading(const Place& place, int flags) {
  if (place.type != S_IFREG || (flags & O_ACCMODE) == O_WRONLY || (flags & (O_TRUNC | O_PATH)) != 0) return;
  const Path entry(kernel(SYS_getpid), " ", place.path);
  log_to(layout::reads, {entry.c_str(), entry.size() + 1});
}

bool may_change(int flags) {
  return !has(flags, O_PATH) && ((flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC)) != 0);
}

Result prepare_change(const Place& place, int flags, Path& stored) {
  if (!place.exists()) {
    if (!has(flags, O_CREAT)) return -ENOENT;
    stored.append(place.own_path());
    return prepare_entry(place);
  }
  if (has(flags, O_CREAT | O_EXCL)) return -EEXIST;
  if (place.type == S_IFLNK) return -ELOOP;
  if (place.is_folder() && !has(flags, O_TMPFILE)) return -EISDIR;
  if (!place.is_folder() && has(flags, O_DIRECTORY)) return -ENOTDIR;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || has(flags, O_TRUNC);
  if (!writes || (!place.is_folder() && place.type != S_IFREG)) {
    stored.append(place.stored());
    return 0;
  }
  if (const Result result = check_access(place, W_OK); result < 0) return result;
  stored.append(place.own_path());
  return make_own(place, has(flags, O_TRUNC) ? Bytes::drop : Bytes::keep);
}

}  // namespace

Last last_for_opening(int flags) {
  return has(flags, O_NOFOLLOW) || has(flags, O_CREAT | O_EXCL) ? Last::keep : Last::follow;
}

Result prepare_opening(const Place& place, int flags, Path& stored) {
  if (has(flags, O_CREAT) && place.ends_in_slash) return -EISDIR;
  if (place.error < 0) return place.error;
  note_reading(place, flags);
  if (!place.real && may_change(flags)) return prepare_change(place, flags, stored);
  if (place.real && place.path.size() == 0) return -ENOENT;
  stored.append(place.stored());
  return 0;
}

Result open_at(int folder, const char* path, int flags, mode_t mode) {
  const Place place(folder, path, last_for_opening(flags));
  const auto open = [&](int base, const char* name) { return kernel(SYS_openat, base, name, flags, mode); };
  if (place.real || !may_change(flags)) {
    const Result result = place.reach(open);
    if (result >= 0) note_reading(place, flags);
    return result;
  }
  Path stored;
  const Result result = prepare_opening(place, flags, stored);
  return result < 0 ? result : open(AT_FDCWD, stored.c_str());
}

Result truncate_file(const char* path, off_t size) {
  const Place place(AT_FDCWD, path, Last::follow);
  if (place.real) return place.reach([&](int, const char* name) { return kernel(SYS_truncate, name, size); });
  Path stored;
  const Result result = prepare_opening(place, O_WRONLY | (size == 0 ? O_TRUNC : 0), stored);
  return result < 0 ? result : kernel(SYS_truncate, stored.c_str(), size);
}

Result lock_file(int descriptor, int operation) {
  // An exclusive lock on an original would keep out the other side, and the user's own runs.
  if (Path path; has(operation, LOCK_EX) && is_on_original(descriptor, path)) {
    const Place place(AT_FDCWD, path.c_str(), Last::keep);
    if (place.error == 0 && place.original && make_own(place) == 0) reopen_on_copy(descriptor, place);
  }
  return kernel(SYS_flock, descriptor, operation);
}

}  // namespace lockstep::private_files
