#pragma once

#include <sys/socket.h>
#include <sys/time.h>
#include <utime.h>

#include "resolve.hpp"

// The system calls that take paths, as they behave in the view. Each has the arguments and results of the kernel's.
namespace lockstep::private_files {

inline constexpr int here = AT_FDCWD;
inline constexpr int no_follow = AT_SYMLINK_NOFOLLOW;
inline constexpr int creating = O_CREAT | O_WRONLY | O_TRUNC;

// contents.cpp

Last last_for_opening(int flags);
/// Makes ready for an `open` that someone else will call, and gives the absolute path for it.
Result prepare_opening(const Place& place, int flags, Path& stored);
Result open_at(int folder, const char* path, int flags, mode_t mode);
Result truncate_file(const char* path, off_t size);
Result lock_file(int descriptor, int operation);

// queries.cpp

Result status_at(int folder, const char* path, struct stat* status, int flags);
Result extended_status_at(int folder, const char* path, int flags, unsigned mask, struct statx* status);
Result access_at(int folder, const char* path, int wanted, int flags);
Result read_link_at(int folder, const char* path, char* buffer, std::size_t size);
Result working_folder(char* buffer, std::size_t size);
Result get_attribute(const char* path, Last last, const char* name, void* value, std::size_t size);
Result list_attributes(const char* path, Last last, char* names, std::size_t size);
Result change_folder(const char* path);
Result file_system_status(const char* path, void* status);
Result add_watch(int watcher, const char* path, unsigned mask);

// entries.cpp

/// Whether an entry may be made at the place. If so, the folder of `Place::stored` is there.
Result prepare_entry(const Place& place);
Result make_folder_at(int folder, const char* path, mode_t mode);
Result make_node_at(int folder, const char* path, mode_t mode, dev_t device);
Result symlink_at(const char* target, int folder, const char* path);
Result link_at(int from_folder, const char* from_path, int to_folder, const char* to_path, int flags);
Result unlink_at(int folder, const char* path, int flags);
Result rename_at(int from_folder, const char* from_path, int to_folder, const char* to_path, unsigned flags);

// attributes.cpp

/// A path from a folder; without a path, the open file `descriptor` itself.
struct File {
  int descriptor = AT_FDCWD;
  const char* path = nullptr;
  int flags = 0;
};

/// A null path must not be taken for the descriptor's own file.
inline File named(const char* path, int flags = 0, int folder = here) {
  return {folder, path == nullptr ? "" : path, flags};
}

Result change_mode(File file, mode_t mode);
Result change_owner(File file, uid_t user, gid_t group);
Result change_times(File file, const timespec* times);
Result change_microseconds(File file, const timeval* times);
Result change_seconds(const char* path, const utimbuf* times);
Result set_attribute(File file, const char* name, const void* value, std::size_t size, int flags);
Result remove_attribute(File file, const char* name);

// sockets.cpp

Result bind_socket(int socket, const sockaddr* address, socklen_t size);
Result socket_name(int socket, sockaddr* address, socklen_t* size);

}  // namespace lockstep::private_files
