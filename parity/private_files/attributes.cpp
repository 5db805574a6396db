// Modes, owners, times and extended attributes. A descriptor that only reads is enough to change them.
#include <unistd.h>

#include "calls.hpp"
#include "permissions.hpp"
#include "store.hpp"

namespace lockstep::private_files {
namespace {

enum class Needs { ownership, ownership_or_write_access };

Result check_right(const Place& place, Needs needs) {
  const Result result = check_ownership(place);
  return result == 0 || needs == Needs::ownership ? result : check_access(place, W_OK);
}

/// Calls `apply` with the file that may really be changed.
template <class Apply>
Result change(File file, Needs needs, const Apply& apply) {
  const bool is_open = file.path == nullptr || (file.path[0] == '\0' && (file.flags & AT_EMPTY_PATH) != 0);
  Path path;
  if (is_open && !is_on_original(file.descriptor, path)) return apply(file);
  const Place place(file.descriptor, is_open ? path.c_str() : file.path, is_open ? Last::keep : last_for(file.flags));
  // The side has removed it since, or it never had a name.
  if (is_open && (place.error < 0 || !place.original)) return 0;
  if (place.real || place.error < 0 || !place.exists())
    return place.reach([&](int base, const char* name) { return apply(File{base, name, file.flags}); });
  if (const Result result = check_right(place, needs); result < 0) return result;
  if (const Result result = make_own(place); result < 0) return result;
  if (is_open) reopen_on_copy(file.descriptor, place);
  return apply(File{AT_FDCWD, place.own_path().c_str(), place.type == S_IFLNK ? AT_SYMLINK_NOFOLLOW : 0});
}

bool follows(const File& file) { return (file.flags & AT_SYMLINK_NOFOLLOW) == 0; }

}  // namespace

Result change_mode(File file, mode_t mode) {
  return change(file, Needs::ownership, [&](File at) -> Result {
    if (at.path == nullptr) return kernel(SYS_fchmod, at.descriptor, mode);
    struct stat status{};
    if (!follows(at) && kernel(SYS_newfstatat, at.descriptor, at.path, &status, at.flags) == 0 &&
        S_ISLNK(status.st_mode))
      return -EOPNOTSUPP;
    return kernel(SYS_fchmodat, at.descriptor, at.path, mode);
  });
}

Result change_owner(File file, uid_t user, gid_t group) {
  return change(file, Needs::ownership, [&](File at) {
    return at.path == nullptr ? kernel(SYS_fchown, at.descriptor, user, group)
                              : kernel(SYS_fchownat, at.descriptor, at.path, user, group, at.flags);
  });
}

Result change_times(File file, const timespec* times) {
  const bool to_now = times == nullptr || (times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW);
  return change(file, to_now ? Needs::ownership_or_write_access : Needs::ownership,
                [&](File at) { return kernel(SYS_utimensat, at.descriptor, at.path, times, at.flags); });
}

Result change_microseconds(File file, const timeval* times) {
  if (times == nullptr) return change_times(file, nullptr);
  const std::array<timespec, 2> exact{
      {{times[0].tv_sec, times[0].tv_usec * 1000}, {times[1].tv_sec, times[1].tv_usec * 1000}}};
  return change_times(file, exact.data());
}

Result change_seconds(const char* path, const utimbuf* times) {
  if (times == nullptr) return change_times(named(path), nullptr);
  const std::array<timespec, 2> exact{{{times->actime, 0}, {times->modtime, 0}}};
  return change_times(named(path), exact.data());
}

Result set_attribute(File file, const char* name, const void* value, std::size_t size, int flags) {
  return change(file, Needs::ownership_or_write_access, [&](File at) {
    return at.path == nullptr ? kernel(SYS_fsetxattr, at.descriptor, name, value, size, flags)
                              : kernel(follows(at) ? SYS_setxattr : SYS_lsetxattr, at.path, name, value, size, flags);
  });
}

Result remove_attribute(File file, const char* name) {
  return change(file, Needs::ownership_or_write_access, [&](File at) {
    return at.path == nullptr ? kernel(SYS_fremovexattr, at.descriptor, name)
                              : kernel(follows(at) ? SYS_removexattr : SYS_lremovexattr, at.path, name);
  });
}

}  // namespace lockstep::private_files
