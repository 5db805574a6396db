// The calls that change no file.
#include <sys/inotify.h>

#include "calls.hpp"
#include "permissions.hpp"
#include "store.hpp"

namespace lockstep::private_files {
namespace {

/// A merged folder has the mode and the times of the side's own, which Python's imports watch.
bool own_folder_status(const Place& place, struct stat& own) {
  return !place.real && place.is_merged() && status_of(place.own_path().c_str(), own) == 0;
}

/// Tells programs that count subfolders by links that they cannot.
constexpr int unknown_links = 1;

/// For calls that take a path without a folder, about what the side may have changed in a merged folder.
template <class Use>
Result on_latest(const char* path, Last last, const Use& use) {
  const Place place(AT_FDCWD, path, last);
  if (place.error == 0 && !place.real && place.own) return use(place.own_path().c_str());
  return place.reach([&](int, const char* name) { return use(name); });
}

}  // namespace

Result status_at(int folder, const char* path, struct stat* status, int flags) {
  const Place place(folder, path, last_for(flags));
  const Result result =
      place.reach([&](int base, const char* name) { return kernel(SYS_newfstatat, base, name, status, flags); });
  if (struct stat own{}; result == 0 && own_folder_status(place, own)) {
    if (may_act_as_owner(*status)) status->st_mode = own.st_mode;
    status->st_nlink = unknown_links;
    status->st_atim = own.st_atim;
    status->st_mtim = own.st_mtim;
  }
  return result;
}

Result extended_status_at(int folder, const char* path, int flags, unsigned mask, struct statx* status) {
  const Place place(folder, path, last_for(flags));
  const Result result =
      place.reach([&](int base, const char* name) { return kernel(SYS_statx, base, name, flags, mask, status); });
  if (struct stat own{}; result == 0 && own_folder_status(place, own)) {
    if (check_ownership(place) == 0) status->stx_mode = own.st_mode;
    status->stx_nlink = unknown_links;
    status->stx_atime = {own.st_atim.tv_sec, static_cast<unsigned>(own.st_atim.tv_nsec)};
    status->stx_mtime = {own.st_mtim.tv_sec, static_cast<unsigned>(own.st_mtim.tv_nsec)};
  }
  return result;
}

Result access_at(int folder, const char* path, int wanted, int flags) {
  return check_access(Place(folder, path, last_for(flags)), wanted, flags);
}

Result read_link_at(int folder, const char* path, char* buffer, std::size_t size) {
  const Place place(folder, path, Last::keep);
  if (!place.path.text().starts_with("/proc/") || place.error < 0)
    return place.reach([&](int base, const char* name) { return kernel(SYS_readlinkat, base, name, buffer, size); });
  Path target;
  if (const Result result = target.read_link(place.path.c_str()); result < 0) return result;
  to_view(target);
  return std::copy_n(target.c_str(), std::min(size, target.size()), buffer) - buffer;
}

Result working_folder(char* buffer, std::size_t size) {
  Path path;
  if (const Result result = path.read_working_folder(); result < 0) return result;
  if (!path.text().starts_with('/')) return -ENOENT;
  to_view(path);
  return size <= path.size() ? -ERANGE : std::copy_n(path.c_str(), path.size() + 1, buffer) - buffer;
}

Result get_attribute(const char* path, Last last, const char* name, void* value, std::size_t size) {
  const long call = last == Last::follow ? SYS_getxattr : SYS_lgetxattr;
  return on_latest(path, last, [&](const char* stored) { return kernel(call, stored, name, value, size); });
}

Result list_attributes(const char* path, Last last, char* names, std::size_t size) {
  const long call = last == Last::follow ? SYS_listxattr : SYS_llistxattr;
  return on_latest(path, last, [&](const char* stored) { return kernel(call, stored, names, size); });
}

Result change_folder(const char* path) {
  return Place(AT_FDCWD, path, Last::follow).reach([](int, const char* name) { return kernel(SYS_chdir, name); });
}

Result file_system_status(const char* path, void* status) {
  return Place(AT_FDCWD, path, Last::follow).reach([&](int, const char* name) {
    return kernel(SYS_statfs, name, status);
  });
}

Result add_watch(int watcher, const char* path, unsigned mask) {
  const Last last = (mask & IN_DONT_FOLLOW) != 0 ? Last::keep : Last::follow;
  // The side's changes will happen in its own folder.
  if (const Place place(AT_FDCWD, path, last); place.error == 0 && place.is_folder()) make_own(place);
  return on_latest(path, last,
                   [&](const char* stored) { return kernel(SYS_inotify_add_watch, watcher, stored, mask); });
}

}  // namespace lockstep::private_files
