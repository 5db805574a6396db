#include "dispatch.hpp"

#include "calls.hpp"
#include "listing.hpp"
#include "programs.hpp"

namespace lockstep::private_files {
namespace {

/// An argument of `syscall`, which becomes whatever type it is passed as.
struct Word {
  template <class Type>
  operator Type() const {
    if constexpr (std::is_pointer_v<Type>) {
      return reinterpret_cast<Type>(value);  // NOLINT(performance-no-int-to-ptr)
    } else {
      return static_cast<Type>(value);
    }
  }
  long value;
};

}  // namespace

Result dispatch(long number, const Words& words) {
  const Word a{words[0]}, b{words[1]}, c{words[2]}, d{words[3]}, e{words[4]};
  switch (number) {
#ifdef SYS_open
    case SYS_open: return open_at(here, a, b, c);
    case SYS_creat: return open_at(here, a, creating, b);
    case SYS_stat: return status_at(here, a, b, 0);
    case SYS_lstat: return status_at(here, a, b, no_follow);
    case SYS_access: return access_at(here, a, b, 0);
    case SYS_readlink: return read_link_at(here, a, b, c);
    case SYS_mkdir: return make_folder_at(here, a, b);
    case SYS_mknod: return make_node_at(here, a, b, c);
    case SYS_symlink: return symlink_at(a, here, b);
    case SYS_link: return link_at(here, a, here, b, 0);
    case SYS_unlink: return unlink_at(here, a, 0);
    case SYS_rmdir: return unlink_at(here, a, AT_REMOVEDIR);
    case SYS_rename: return rename_at(here, a, here, b, 0);
    case SYS_chmod: return change_mode(named(a), b);
    case SYS_chown: return change_owner(named(a), b, c);
    case SYS_lchown: return change_owner(named(a, no_follow), b, c);
    case SYS_utime: return change_seconds(a, b);
    case SYS_utimes: return change_microseconds(named(a), b);
    case SYS_futimesat: return change_microseconds({a, b}, c);
#endif
    case SYS_openat: return open_at(a, b, c, d);
    case SYS_truncate: return truncate_file(a, b);
    case SYS_flock: return lock_file(a, b);
    case SYS_newfstatat: return status_at(a, b, c, d);
    case SYS_statx: return extended_status_at(a, b, c, d, e);
    case SYS_statfs: return file_system_status(a, b);
    case SYS_faccessat: return access_at(a, b, c, 0);
    case SYS_faccessat2: return access_at(a, b, c, d);
    case SYS_readlinkat: return read_link_at(a, b, c, d);
    case SYS_getdents64: return read_entries(a, b, c);
    case SYS_getcwd: return working_folder(a, b);
    case SYS_chdir: return change_folder(a);
    case SYS_inotify_add_watch: return add_watch(a, b, c);
    case SYS_mkdirat: return make_folder_at(a, b, c);
    case SYS_mknodat: return make_node_at(a, b, c, d);
    case SYS_symlinkat: return symlink_at(a, b, c);
    case SYS_linkat: return link_at(a, b, c, d, e);
    case SYS_unlinkat: return unlink_at(a, b, c);
    case SYS_renameat: return rename_at(a, b, c, d, 0);
    case SYS_renameat2: return rename_at(a, b, c, d, e);
    case SYS_fchmod: return change_mode({a}, b);
    case SYS_fchmodat: return change_mode(named(b, 0, a), c);
    case SYS_fchown: return change_owner({a}, b, c);
    case SYS_fchownat: return change_owner(named(b, e, a), c, d);
    case SYS_utimensat: return change_times({a, b, d}, c);
    case SYS_getxattr: return get_attribute(a, Last::follow, b, c, d);
    case SYS_lgetxattr: return get_attribute(a, Last::keep, b, c, d);
    case SYS_listxattr: return list_attributes(a, Last::follow, b, c);
    case SYS_llistxattr: return list_attributes(a, Last::keep, b, c);
    case SYS_setxattr: return set_attribute(named(a), b, c, d, e);
    case SYS_lsetxattr: return set_attribute(named(a, no_follow), b, c, d, e);
    case SYS_fsetxattr: return set_attribute({a}, b, c, d, e);
    case SYS_removexattr: return remove_attribute(named(a), b);
    case SYS_lremovexattr: return remove_attribute(named(a, no_follow), b);
    case SYS_fremovexattr: return remove_attribute({a}, b);
    case SYS_bind: return bind_socket(a, b, c);
    case SYS_getsockname: return socket_name(a, b, c);
    case SYS_execve: return execute_at(here, a, b, c, 0);
    case SYS_execveat: return execute_at(a, b, c, d, e);
    default: return std::ranges::count(withheld_calls, number) > 0 ? -ENOSYS : call_kernel(number, words);
  }
}

}  // namespace lockstep::private_files
