// `opendir` and what is built on it.
#include <glob.h>
#include <unistd.h>

#include <cstdlib>

#include "calls.hpp"
#include "hook.hpp"
#include "listing.hpp"

namespace lockstep::private_files {
namespace {

/// What a `DIR*` points to. The whole folder is read at the first `readdir`, so later changes cannot shift it.
struct Stream {
  int descriptor;
  bool was_read;
  char* entries;
  std::size_t capacity;
  std::size_t size;
  std::size_t position;
};

constexpr std::size_t least_room = 32768;

bool make_room(Stream& stream) {
  if (stream.capacity - stream.size >= least_room) return true;
  const std::size_t capacity = 2 * (stream.size + least_room);
  void* entries = std::realloc(stream.entries, capacity);
  if (entries == nullptr) return false;
  stream.entries = static_cast<char*>(entries);
  stream.capacity = capacity;
  return true;
}

Result read_whole(Stream& stream) {
  if (Path path; needs_listing(stream.descriptor, path)) {
    const Place place(AT_FDCWD, path.c_str(), Last::keep);
    Listing listing(place);
    while (const dirent64* entry = listing.next()) {
      if (!make_room(stream)) return -ENOMEM;
      std::memcpy(stream.entries + stream.size, entry, entry->d_reclen);
      stream.size += entry->d_reclen;
    }
    return listing.error();
  }
  while (make_room(stream)) {
    // Programs copy a whole `dirent`, however short the last name is.
    const Result size =
        kernel(SYS_getdents64, stream.descriptor, stream.entries + stream.size, least_room - sizeof(dirent64));
    if (size <= 0) return size == -ENOENT ? 0 : size;
    stream.size += size;
  }
  return -ENOMEM;
}

Result next_entry(Stream& stream, dirent64*& entry) {
  entry = nullptr;
  if (!stream.was_read) {
    stream.was_read = true;
    if (const Result result = read_whole(stream); result < 0) return result;
  }
  if (stream.position >= stream.size) return 0;
  entry = reinterpret_cast<dirent64*>(stream.entries + stream.position);
  stream.position += entry->d_reclen;
  return 0;
}

Stream* stream_on(Result descriptor) {
  if (descriptor < 0) return null_with(descriptor);
  auto* stream = static_cast<Stream*>(std::calloc(1, sizeof(Stream)));
  if (stream != nullptr) stream->descriptor = static_cast<int>(descriptor);
  return stream;
}

Stream* open_stream(int folder, const char* path) {
  return stream_on(open_at(folder, path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC, 0));
}

using Filter = int (*)(const dirent64*);
using Order = int (*)(const void*, const void*);

}  // namespace

LOCKSTEP_HOOK(Stream*, opendir, const char* path) { return open_stream(AT_FDCWD, path); }

LOCKSTEP_HOOK(Stream*, fdopendir, int descriptor) {
  struct stat status{};
  if (const Result result = kernel(SYS_fstat, descriptor, &status); result < 0) return null_with(result);
  if (!S_ISDIR(status.st_mode)) return null_with(-ENOTDIR);
  kernel(SYS_fcntl, descriptor, F_SETFD, FD_CLOEXEC);
  return stream_on(descriptor);
}

LOCKSTEP_HOOK(int, closedir, Stream* stream) {
  if (stream == nullptr) return to_libc(-EINVAL);
  const int descriptor = stream->descriptor;
  std::free(stream->entries);
  std::free(stream);
  return close(descriptor);
}

LOCKSTEP_HOOK(dirent64*, readdir, Stream* stream) {
  dirent64* entry = nullptr;
  const Result result = next_entry(*stream, entry);
  return result < 0 ? null_with(result) : entry;
}
LOCKSTEP_ALIAS(readdir64, readdir);

LOCKSTEP_HOOK(int, readdir_r, Stream* stream, dirent64* buffer, dirent64** entry) {
  const Result result = next_entry(*stream, *entry);
  if (*entry != nullptr) {
    const std::size_t size = offsetof(dirent64, d_name) + std::strlen((*entry)->d_name) + 1;
    *entry = static_cast<dirent64*>(std::memcpy(buffer, *entry, size));
  }
  return static_cast<int>(-result);
}
LOCKSTEP_ALIAS(readdir64_r, readdir_r);

LOCKSTEP_HOOK(int, dirfd, Stream* stream) { return stream->descriptor; }
LOCKSTEP_HOOK(long, telldir, Stream* stream) { return static_cast<long>(stream->position); }
LOCKSTEP_HOOK(void, seekdir, Stream* stream, long position) { stream->position = position; }

LOCKSTEP_HOOK(void, rewinddir, Stream* stream) {
  kernel(SYS_lseek, stream->descriptor, 0, SEEK_SET);
  stream->was_read = false;
  stream->size = stream->position = 0;
}

LOCKSTEP_HOOK(int, scandirat, int folder, const char* path, dirent64*** found, Filter filter, Order order) {
  Stream* stream = open_stream(folder, path);
  if (stream == nullptr) return -1;
  dirent64* entry = nullptr;
  Result result = next_entry(*stream, entry);
  auto* list = static_cast<dirent64**>(std::calloc(stream->size / offsetof(dirent64, d_name) + 1, sizeof(dirent64*)));
  if (list == nullptr) result = -ENOMEM;
  std::size_t count = 0;
  for (; result == 0 && entry != nullptr; next_entry(*stream, entry)) {
    if (filter != nullptr && filter(entry) == 0) continue;
    void* copy = std::malloc(entry->d_reclen);
    if (copy == nullptr) result = -ENOMEM;
    if (copy != nullptr) list[count++] = static_cast<dirent64*>(std::memcpy(copy, entry, entry->d_reclen));
  }
  hook_closedir(stream);
  if (result < 0) {
    std::for_each_n(list, count, std::free);
    std::free(static_cast<void*>(list));
    return to_libc(result);
  }
  if (order != nullptr) std::qsort(static_cast<void*>(list), count, sizeof(dirent64*), order);
  *found = list;
  return static_cast<int>(count);
}
LOCKSTEP_HOOK(int, scandir, const char* path, dirent64*** found, Filter filter, Order order) {
  return hook_scandirat(AT_FDCWD, path, found, filter, order);
}
LOCKSTEP_ALIAS(scandirat64, scandirat);
LOCKSTEP_ALIAS(scandir64, scandir);

LOCKSTEP_HOOK(int, glob, const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found) {
  if ((flags & GLOB_ALTDIRFUNC) == 0) {
    found->gl_opendir = [](const char* path) -> void* { return hook_opendir(path); };
    found->gl_readdir = [](void* stream) {
      return reinterpret_cast<dirent*>(hook_readdir(static_cast<Stream*>(stream)));
    };
    found->gl_closedir = [](void* stream) { hook_closedir(static_cast<Stream*>(stream)); };
    found->gl_stat = [](const char* path, struct stat* status) {
      return to_libc(status_at(AT_FDCWD, path, status, 0));
    };
    found->gl_lstat = [](const char* path, struct stat* status) {
      return to_libc(status_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW));
    };
  }
  return LOCKSTEP_NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
LOCKSTEP_ALIAS(glob64, glob);

}  // namespace lockstep::private_files
