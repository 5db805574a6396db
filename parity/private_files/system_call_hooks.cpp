// libc's thin wrappers of system calls, and `syscall` itself.
#include "calls.hpp"
#include "dispatch.hpp"
#include "hook.hpp"
#include "listing.hpp"

namespace lockstep::private_files {
namespace {

using Text = const char*;
using Status = struct stat*;
using Size = std::size_t;

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

}  // namespace

LOCKSTEP_HOOK(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
  const Words words{a, b, c, d, e, f};
  return to_libc<long>(in_view() ? dispatch(number, words) : call_kernel(number, words));
}

// On both architectures, optional integer arguments are passed as fixed ones are.
LOCKSTEP_HOOK(int, openat, int folder, Text path, int flags, mode_t mode) {
  return to_libc(open_at(folder, path, flags, takes_mode(flags) ? mode : 0));
}
LOCKSTEP_HOOK(int, open, Text path, int flags, mode_t mode) { return hook_openat(here, path, flags, mode); }
LOCKSTEP_HOOK(int, creat, Text path, mode_t mode) { return hook_open(path, creating, mode); }
LOCKSTEP_HOOK(int, truncate, Text path, off_t size) { return to_libc(truncate_file(path, size)); }
LOCKSTEP_HOOK(int, flock, int descriptor, int operation) { return to_libc(lock_file(descriptor, operation)); }
LOCKSTEP_ALIAS(open64, open);
LOCKSTEP_ALIAS(__open, open);
LOCKSTEP_ALIAS(__open64, open);
LOCKSTEP_ALIAS(__open_2, open);
LOCKSTEP_ALIAS(__open64_2, open);
LOCKSTEP_ALIAS(openat64, openat);
LOCKSTEP_ALIAS(__openat_2, openat);
LOCKSTEP_ALIAS(__openat64_2, openat);
LOCKSTEP_ALIAS(creat64, creat);
LOCKSTEP_ALIAS(truncate64, truncate);

LOCKSTEP_HOOK(int, fstatat, int folder, Text path, Status status, int flags) {
  return to_libc(status_at(folder, path, status, flags));
}
LOCKSTEP_HOOK(int, stat, Text path, Status status) { return hook_fstatat(here, path, status, 0); }
LOCKSTEP_HOOK(int, lstat, Text path, Status status) { return hook_fstatat(here, path, status, no_follow); }
LOCKSTEP_HOOK(int, statx, int folder, Text path, int flags, unsigned mask, struct statx* status) {
  return to_libc(extended_status_at(folder, path, flags, mask, status));
}
LOCKSTEP_HOOK(int, statfs, Text path, void* status) { return to_libc(file_system_status(path, status)); }
LOCKSTEP_ALIAS(fstatat64, fstatat);
LOCKSTEP_ALIAS(stat64, stat);
LOCKSTEP_ALIAS(lstat64, lstat);
LOCKSTEP_ALIAS(statfs64, statfs);

// What was built for a glibc before 2.33, as most wheels are, calls these.
LOCKSTEP_HOOK(int, __xstat, int, Text path, Status status) { return hook_stat(path, status); }
LOCKSTEP_HOOK(int, __lxstat, int, Text path, Status status) { return hook_lstat(path, status); }
LOCKSTEP_HOOK(int, __fxstatat, int, int folder, Text path, Status status, int flags) {
  return hook_fstatat(folder, path, status, flags);
}
LOCKSTEP_HOOK(int, __xmknodat, int, int folder, Text path, mode_t mode, const dev_t* device) {
  return to_libc(make_node_at(folder, path, mode, *device));
}
LOCKSTEP_HOOK(int, __xmknod, int, Text path, mode_t mode, const dev_t* device) {
  return to_libc(make_node_at(here, path, mode, *device));
}
LOCKSTEP_ALIAS(__xstat64, __xstat);
LOCKSTEP_ALIAS(__lxstat64, __lxstat);
LOCKSTEP_ALIAS(__fxstatat64, __fxstatat);

LOCKSTEP_HOOK(int, faccessat, int folder, Text path, int wanted, int flags) {
  return to_libc(access_at(folder, path, wanted, flags));
}
LOCKSTEP_HOOK(int, access, Text path, int wanted) { return hook_faccessat(here, path, wanted, 0); }
LOCKSTEP_HOOK(int, euidaccess, Text path, int wanted) { return hook_faccessat(here, path, wanted, AT_EACCESS); }
LOCKSTEP_HOOK(ssize_t, readlinkat, int folder, Text path, char* buffer, Size size) {
  return to_libc<ssize_t>(read_link_at(folder, path, buffer, size));
}
LOCKSTEP_HOOK(ssize_t, readlink, Text path, char* buffer, Size size) {
  return hook_readlinkat(here, path, buffer, size);
}
LOCKSTEP_HOOK(ssize_t, getdents64, int descriptor, void* buffer, Size size) {
  return to_libc<ssize_t>(read_entries(descriptor, buffer, size));
}
LOCKSTEP_HOOK(int, chdir, Text path) { return to_libc(change_folder(path)); }
LOCKSTEP_HOOK(int, inotify_add_watch, int watcher, Text path, unsigned mask) {
  return to_libc(add_watch(watcher, path, mask));
}
LOCKSTEP_ALIAS(eaccess, euidaccess);
LOCKSTEP_ALIAS(__readlink_chk, readlink);
LOCKSTEP_ALIAS(__readlinkat_chk, readlinkat);

LOCKSTEP_HOOK(int, mkdirat, int folder, Text path, mode_t mode) { return to_libc(make_folder_at(folder, path, mode)); }
LOCKSTEP_HOOK(int, mkdir, Text path, mode_t mode) { return hook_mkdirat(here, path, mode); }
LOCKSTEP_HOOK(int, mknodat, int folder, Text path, mode_t mode, dev_t device) {
  return to_libc(make_node_at(folder, path, mode, device));
}
LOCKSTEP_HOOK(int, mknod, Text path, mode_t mode, dev_t device) { return hook_mknodat(here, path, mode, device); }
LOCKSTEP_HOOK(int, mkfifoat, int folder, Text path, mode_t mode) {
  return hook_mknodat(folder, path, mode | S_IFIFO, 0);
}
LOCKSTEP_HOOK(int, mkfifo, Text path, mode_t mode) { return hook_mkfifoat(here, path, mode); }
LOCKSTEP_HOOK(int, symlinkat, Text target, int folder, Text path) { return to_libc(symlink_at(target, folder, path)); }
LOCKSTEP_HOOK(int, symlink, Text target, Text path) { return hook_symlinkat(target, here, path); }
LOCKSTEP_HOOK(int, linkat, int from_folder, Text from, int to_folder, Text to, int flags) {
  return to_libc(link_at(from_folder, from, to_folder, to, flags));
}
LOCKSTEP_HOOK(int, link, Text from, Text to) { return hook_linkat(here, from, here, to, 0); }
LOCKSTEP_HOOK(int, unlinkat, int folder, Text path, int flags) { return to_libc(unlink_at(folder, path, flags)); }
LOCKSTEP_HOOK(int, unlink, Text path) { return hook_unlinkat(here, path, 0); }
LOCKSTEP_HOOK(int, rmdir, Text path) { return hook_unlinkat(here, path, AT_REMOVEDIR); }
LOCKSTEP_HOOK(int, renameat2, int from_folder, Text from, int to_folder, Text to, unsigned flags) {
  return to_libc(rename_at(from_folder, from, to_folder, to, flags));
}
LOCKSTEP_HOOK(int, renameat, int from_folder, Text from, int to_folder, Text to) {
  return hook_renameat2(from_folder, from, to_folder, to, 0);
}
LOCKSTEP_HOOK(int, rename, Text from, Text to) { return hook_renameat(here, from, here, to); }

LOCKSTEP_HOOK(int, fchmodat, int folder, Text path, mode_t mode, int flags) {
  return to_libc(change_mode(named(path, flags, folder), mode));
}
LOCKSTEP_HOOK(int, chmod, Text path, mode_t mode) { return hook_fchmodat(here, path, mode, 0); }
LOCKSTEP_HOOK(int, lchmod, Text path, mode_t mode) { return hook_fchmodat(here, path, mode, no_follow); }
LOCKSTEP_HOOK(int, fchmod, int descriptor, mode_t mode) { return to_libc(change_mode({descriptor}, mode)); }
LOCKSTEP_HOOK(int, fchownat, int folder, Text path, uid_t user, gid_t group, int flags) {
  return to_libc(change_owner(named(path, flags, folder), user, group));
}
LOCKSTEP_HOOK(int, chown, Text path, uid_t user, gid_t group) { return hook_fchownat(here, path, user, group, 0); }
LOCKSTEP_HOOK(int, lchown, Text path, uid_t user, gid_t group) {
  return hook_fchownat(here, path, user, group, no_follow);
}
LOCKSTEP_HOOK(int, fchown, int descriptor, uid_t user, gid_t group) {
  return to_libc(change_owner({descriptor}, user, group));
}
LOCKSTEP_HOOK(int, utimensat, int folder, Text path, const timespec* times, int flags) {
  return to_libc(change_times(named(path, flags, folder), times));
}
LOCKSTEP_HOOK(int, futimens, int descriptor, const timespec* times) {
  return to_libc(change_times({descriptor}, times));
}
LOCKSTEP_HOOK(int, futimesat, int folder, Text path, const timeval* times) {
  return to_libc(change_microseconds({folder, path}, times));
}
LOCKSTEP_HOOK(int, futimes, int descriptor, const timeval* times) { return hook_futimesat(descriptor, nullptr, times); }
LOCKSTEP_HOOK(int, utimes, Text path, const timeval* times) { return to_libc(change_microseconds(named(path), times)); }
LOCKSTEP_HOOK(int, lutimes, Text path, const timeval* times) {
  return to_libc(change_microseconds(named(path, no_follow), times));
}
LOCKSTEP_HOOK(int, utime, Text path, const utimbuf* times) { return to_libc(change_seconds(path, times)); }

LOCKSTEP_HOOK(ssize_t, getxattr, Text path, Text name, void* value, Size size) {
  return to_libc<ssize_t>(get_attribute(path, Last::follow, name, value, size));
}
LOCKSTEP_HOOK(ssize_t, lgetxattr, Text path, Text name, void* value, Size size) {
  return to_libc<ssize_t>(get_attribute(path, Last::keep, name, value, size));
}
LOCKSTEP_HOOK(ssize_t, listxattr, Text path, char* names, Size size) {
  return to_libc<ssize_t>(list_attributes(path, Last::follow, names, size));
}
LOCKSTEP_HOOK(ssize_t, llistxattr, Text path, char* names, Size size) {
  return to_libc<ssize_t>(list_attributes(path, Last::keep, names, size));
}
LOCKSTEP_HOOK(int, setxattr, Text path, Text name, const void* value, Size size, int flags) {
  return to_libc(set_attribute(named(path), name, value, size, flags));
}
LOCKSTEP_HOOK(int, lsetxattr, Text path, Text name, const void* value, Size size, int flags) {
  return to_libc(set_attribute(named(path, no_follow), name, value, size, flags));
}
LOCKSTEP_HOOK(int, fsetxattr, int descriptor, Text name, const void* value, Size size, int flags) {
  return to_libc(set_attribute({descriptor}, name, value, size, flags));
}
LOCKSTEP_HOOK(int, removexattr, Text path, Text name) { return to_libc(remove_attribute(named(path), name)); }
LOCKSTEP_HOOK(int, lremovexattr, Text path, Text name) {
  return to_libc(remove_attribute(named(path, no_follow), name));
}
LOCKSTEP_HOOK(int, fremovexattr, int descriptor, Text name) { return to_libc(remove_attribute({descriptor}, name)); }

}  // namespace lockstep::private_files
