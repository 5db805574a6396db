// Unix sockets that are bound at a path.
#include <sys/un.h>

#include <cstddef>

#include "calls.hpp"
#include "hook.hpp"

namespace lockstep::private_files {
namespace {

constexpr socklen_t name_offset = offsetof(sockaddr_un, sun_path);
constexpr std::string_view by_descriptor = "/proc/self/fd/";

/// Empty for other families, and for abstract names.
std::string_view path_in(const sockaddr* address, socklen_t size) {
  if (!in_view() || address == nullptr || size <= name_offset || address->sa_family != AF_UNIX) return {};
  const char* name = reinterpret_cast<const sockaddr_un*>(address)->sun_path;
  return {name, strnlen(name, std::min<std::size_t>(size, sizeof(sockaddr_un)) - name_offset)};
}

/// An address has room for about a hundred letters, so it leads through a descriptor of the folder.
template <class Use>
Result with_address(const Path& stored, const Use& use) {
  const Descriptor folder(Path(parent_of(stored.text())).c_str(), O_PATH);
  if (!folder) return *folder;
  const Path name(by_descriptor, *folder, "/", name_of(stored.text()));
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path) return -ENAMETOOLONG;
  std::copy_n(name.c_str(), name.size(), address.sun_path);
  return use(reinterpret_cast<const sockaddr*>(&address), socklen_t{sizeof address});
}

/// A symbolic link there holds the name that the program gave, which it may ask for and hand to others.
Path name_file_of(int socket) {
  struct stat status{};
  kernel(SYS_fstat, socket, &status);
  return Path(settings().folder, "/", layout::scratch, "/socket-", status.st_ino);
}

template <class Use>
Result reach_socket(const sockaddr* address, socklen_t size, const Use& use) {
  if (path_in(address, size).empty()) return use(address, size);
  const Path given(path_in(address, size));
  const Place place(AT_FDCWD, given.c_str(), Last::follow);
  return place.reach(
      [&](int, const char*) { return place.diverted ? with_address(place.stored(), use) : use(address, size); });
}

/// libc's own functions serve here, since a thread may be cancelled while it waits in them.
Result from_libc(long result) { return result < 0 ? -errno : result; }

}  // namespace

Result bind_socket(int socket, const sockaddr* address, socklen_t size) {
  const auto bind = [&](const sockaddr* at, socklen_t length) { return kernel(SYS_bind, socket, at, length); };
  if (path_in(address, size).empty()) return bind(address, size);
  const Path given(path_in(address, size));
  const Place place(AT_FDCWD, given.c_str(), Last::entry);
  if (const Result result = prepare_entry(place); result < 0) return result == -EEXIST ? -EADDRINUSE : result;
  if (place.real && !place.diverted) return bind(address, size);
  const Result result = with_address(place.stored(), bind);
  if (result == 0) kernel(SYS_symlinkat, given.c_str(), AT_FDCWD, name_file_of(socket).c_str());
  return result;
}

Result socket_name(int socket, sockaddr* address, socklen_t* size) {
  const socklen_t room = size == nullptr ? 0 : *size;
  const Result result = kernel(SYS_getsockname, socket, address, size);
  if (result < 0 || room == 0 || !path_in(address, std::min(room, *size)).starts_with(by_descriptor)) return result;
  Path given;
  if (given.read_link(name_file_of(socket).c_str()) < 0) return result;
  *size = name_offset + given.size() + 1;
  std::copy_n(given.c_str(), std::min(room, *size) - name_offset, reinterpret_cast<char*>(address) + name_offset);
  return result;
}

LOCKSTEP_HOOK(int, bind, int socket, const sockaddr* address, socklen_t size) {
  return to_libc(bind_socket(socket, address, size));
}

LOCKSTEP_HOOK(int, getsockname, int socket, sockaddr* address, socklen_t* size) {
  return to_libc(socket_name(socket, address, size));
}

LOCKSTEP_HOOK(int, connect, int socket, const sockaddr* address, socklen_t size) {
  return to_libc(reach_socket(address, size, [&](const sockaddr* at, socklen_t length) {
    return from_libc(LOCKSTEP_NEXT(connect)(socket, at, length));
  }));
}

LOCKSTEP_HOOK(ssize_t, sendto, int socket, const void* bytes, std::size_t count, int flags, const sockaddr* address,
              socklen_t size) {
  return to_libc<ssize_t>(reach_socket(address, size, [&](const sockaddr* at, socklen_t length) {
    return from_libc(LOCKSTEP_NEXT(sendto)(socket, bytes, count, flags, at, length));
  }));
}

}  // namespace lockstep::private_files
