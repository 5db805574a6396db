#include "store.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "listing.hpp"
#include "permissions.hpp"
#include "plain_folders.hpp"

namespace lockstep::private_files {
namespace {

/// Holes stay holes: a database may reserve a terabyte.
Result copy_bytes(Result from, Result to, off_t size) {
  for (off_t offset = 0; offset < size;) {
    const Result data = kernel(SYS_lseek, from, offset, SEEK_DATA);
    if (data == -ENXIO) break;
    offset = std::max(data, offset);
    const Result hole = kernel(SYS_lseek, from, offset, SEEK_HOLE);
    const off_t count = (hole > offset ? hole : size) - offset;
    kernel(SYS_lseek, to, offset, SEEK_SET);
    Result copied = kernel(SYS_copy_file_range, from, &offset, to, nullptr, count, 0);
    if (copied <= 0) copied = kernel(SYS_sendfile, to, from, &offset, count);
    if (copied == 0) break;
    if (copied < 0 && copied != -EINTR) return copied;
  }
  return kernel(SYS_ftruncate, to, size);
}

void copy_extended_attributes(const char* from, const char* to) {
  std::array<char, 1024> names;
  std::array<char, 4096> value;
  const Result size = kernel(SYS_llistxattr, from, names.data(), names.size());
  for (const char* name = names.data(); name - names.data() < size; name += std::strlen(name) + 1) {
    if (!std::string_view(name).starts_with("user.")) continue;
    const Result length = kernel(SYS_lgetxattr, from, name, value.data(), value.size());
    if (length >= 0) kernel(SYS_lsetxattr, to, name, value.data(), length, 0);
  }
}

void copy_attributes(const char* from, const struct stat& status, const char* to) {
  copy_extended_attributes(from, to);
  kernel(SYS_fchownat, AT_FDCWD, to, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW);
  mode_t mode = status.st_mode & ALLPERMS;
  if (!may_act_as_owner(status)) {
    // The copy is the user's, and must not allow more than the original did. A folder's original is still asked.
    const bool writable = S_ISDIR(status.st_mode) || kernel(SYS_faccessat, AT_FDCWD, from, W_OK) == 0;
    mode = (mode & ~(S_IWUSR | S_ISUID)) | (writable ? S_IWUSR : 0) | (S_ISDIR(status.st_mode) ? S_IRWXU : 0);
  }
  if (!S_ISLNK(status.st_mode)) kernel(SYS_fchmodat, AT_FDCWD, to, mode);
  const std::array<timespec, 2> times{status.st_atim, status.st_mtim};
  kernel(SYS_utimensat, AT_FDCWD, to, times.data(), AT_SYMLINK_NOFOLLOW);
}

/// A folder that takes no new entries may still hold a file that can be written, and so needs a copy.
template <class Add>
Result despite_mode_of_parent(const Path& path, const Add& add) {
  if (const Result result = add(); result != -EACCES) return result;
  const Path parent(parent_of(path.text()));
  struct stat status{};
  if (status_of(parent.c_str(), status) < 0) return -EACCES;
  kernel(SYS_fchmodat, AT_FDCWD, parent.c_str(), status.st_mode | S_IRWXU);
  const Result result = add();
  kernel(SYS_fchmodat, AT_FDCWD, parent.c_str(), status.st_mode);
  return result;
}

Result make_missing_folders(std::string_view folder) {
  struct stat status{};
  if (status_of(Path(settings().files, folder).c_str(), status) == 0) return 0;
  Path own(settings().files);
  for (std::string_view rest = rest_of(folder, 1); !rest.empty();) {
    own.append("/", take_until(rest, '/'));
    if (status_of(own.c_str(), status) == 0) continue;
    const char* original = own.c_str() + settings().files.size();
    if (const Result result = status_of(original, status); result < 0) return result;
    const Result made =
        despite_mode_of_parent(own, [&] { return kernel(SYS_mkdirat, AT_FDCWD, own.c_str(), S_IRWXU); });
    if (made == 0) copy_attributes(original, status, own.c_str());
    if (made < 0 && made != -EEXIST) return made;
  }
  return 0;
}

Result make_own_folders(std::string_view folder) {
  const Result result = make_missing_folders(folder);
  // Another process may have made them, and not have said so yet.
  note_change();
  return result;
}

Result copy_other(const char* from, const struct stat& status, const char* to) {
  Path target;
  const Result result = S_ISLNK(status.st_mode) && target.read_link(from) >= 0
                            ? kernel(SYS_symlinkat, target.c_str(), AT_FDCWD, to)
                            : kernel(SYS_mknodat, AT_FDCWD, to, status.st_mode, status.st_rdev);
  if (result == 0) copy_attributes(from, status, to);
  return result;
}

Result move_unless_taken(const char* from, const char* to) {
  const Result result = kernel(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
  return result == -EINVAL ? kernel(SYS_linkat, AT_FDCWD, from, AT_FDCWD, to, 0) : result;
}

}  // namespace

Result copy_file(const char* from, const char* to, Bytes bytes) {
  struct stat status{};
  if (const Result result = status_of(from, status); result < 0) return result;
  if (!S_ISREG(status.st_mode)) return copy_other(from, status, to);
  const Descriptor copy(to, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
  if (!copy) return *copy;
  if (bytes == Bytes::keep) {
    const Descriptor source(from, O_RDONLY);
    if (const Result result = source ? copy_bytes(*source, *copy, status.st_size) : *source; result < 0) {
      kernel(SYS_unlinkat, AT_FDCWD, to, 0);
      return result;
    }
  }
  copy_attributes(from, status, to);
  return 0;
}

Result make_parents(const Place& place) { return place.real ? 0 : make_own_folders(parent_of(place.path.text())); }

Result make_own(const Place& place, Bytes bytes) {
  if (place.own || place.real) return 0;
  if (place.is_folder()) return make_own_folders(place.path.text());
  if (const Result result = make_parents(place); result < 0) return result;
  static constinit std::atomic<unsigned long> copies;
  const Path copy(settings().folder, "/", layout::scratch, "/copy-", kernel(SYS_gettid), "-", ++copies);
  kernel(SYS_unlinkat, AT_FDCWD, copy.c_str(), 0);
  if (const Result result = copy_file(place.path.c_str(), copy.c_str(), bytes); result < 0) return result;
  const Path own = place.own_path();
  const Result result = despite_mode_of_parent(own, [&] { return move_unless_taken(copy.c_str(), own.c_str()); });
  kernel(SYS_unlinkat, AT_FDCWD, copy.c_str(), 0);
  // Another process may have been faster.
  return result == -EEXIST ? 0 : result;
}

Result make_tree_own(const Place& place) {
  if (const Result result = make_own(place); result < 0) return result;
  if (place.real || !place.original || !place.is_folder()) return 0;
  Listing listing(place);
  while (const dirent64* entry = listing.next()) {
    if (is_dots(entry->d_name)) continue;
    const Place child(AT_FDCWD, Path(place.path, "/", entry->d_name).c_str(), Last::entry);
    if (const Result result = child.error < 0 ? child.error : make_tree_own(child); result < 0) return result;
  }
  return listing.error();
}

Result hide_original(const Place& place) {
  if (place.real || !place.original) return 0;
  // A folder without an own counterpart is listed by the kernel.
  if (const Result result = make_parents(place); result < 0) return result;
  Path mark(settings().hidden);
  for (std::string_view rest = rest_of(place.path.text(), 1); !rest.empty();) {
    mark.append("/", take_until(rest, '/'));
    kernel(SYS_mkdirat, AT_FDCWD, mark.c_str(), S_IRWXU);
  }
  const Result result = kernel(SYS_fchmodat, AT_FDCWD, mark.c_str(), S_IRWXU | layout::hidden_mark);
  note_change();
  return result;
}

bool is_on_original(int descriptor, Path& path) {
  return in_view() && kernel_path_of(descriptor, path) >= 0 && path.text().starts_with('/') && !to_view(path) &&
         !is_real(path.text()) && !path.text().starts_with("/memfd:");
}

void reopen_on_copy(int descriptor, const Place& place) {
  const Result flags = kernel(SYS_fcntl, descriptor, F_GETFL);
  if (place.type != S_IFREG || flags < 0) return;
  const Descriptor copy(place.own_path().c_str(), static_cast<int>(flags));
  if (!copy) return;
  kernel(SYS_lseek, *copy, kernel(SYS_lseek, descriptor, 0, SEEK_CUR), SEEK_SET);
  kernel(SYS_dup3, *copy, descriptor, (kernel(SYS_fcntl, descriptor, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
}

}  // namespace lockstep::private_files
