#include "permissions.hpp"

#include <unistd.h>

namespace lockstep::private_files {
namespace {

Result kernel_access(int folder, const char* path, int wanted, int flags) {
  const Result result = flags == 0 ? -ENOSYS : kernel(SYS_faccessat2, folder, path, wanted, flags);
  // Old container runtimes answer an unknown call with EPERM.
  return result == -ENOSYS || result == -EPERM ? kernel(SYS_faccessat, folder, path, wanted) : result;
}

}  // namespace

bool may_act_as_owner(const struct stat& status) {
  const Result user = kernel(SYS_geteuid);
  return user == 0 || user == status.st_uid;
}

Result check_ownership(const Place& place) {
  struct stat status{};
  if (const Result result = status_of(place.stored().c_str(), status); result < 0) return result;
  return may_act_as_owner(status) ? 0 : -EPERM;
}

Result check_access(const Place& place, int wanted, int flags) {
  const Result result =
      place.reach([&](int folder, const char* path) { return kernel_access(folder, path, wanted, flags); });
  // The owner may have changed the folder's mode.
  if (place.real || !place.is_merged() || (result != 0 && result != -EACCES) || check_ownership(place) < 0)
    return result;
  return kernel_access(AT_FDCWD, place.own_path().c_str(), wanted, flags);
}

Result check_entry(const Place& place) {
  if (place.real) return 0;
  const Path parent_path(parent_of(place.path.text()));
  const Place parent(AT_FDCWD, parent_path.c_str(), Last::follow);
  if (const Result result = check_access(parent, W_OK | X_OK); result < 0) return result;
  struct stat status{};
  const bool guarded = place.exists() && status_of(parent.stored().c_str(), status) == 0 &&
                       (status.st_mode & S_ISVTX) != 0 && !may_act_as_owner(status);
  return guarded ? check_ownership(place) : 0;
}

}  // namespace lockstep::private_files
