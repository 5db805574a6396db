#include "listing.hpp"

#include <unistd.h>

namespace lockstep::private_files {

Listing::Listing(const Place& folder)
    : folder_(folder),
      originals_(folder.original ? folder.path.c_str() : "", O_RDONLY | O_DIRECTORY),
      own_(folder.own ? folder.own_path().c_str() : "", O_RDONLY | O_DIRECTORY),
      marks_(Path(settings().hidden, folder.path).c_str(), O_PATH),
      at_originals_(folder.original) {}

bool Listing::is_hidden(const char* name) const {
  struct stat status{};
  return marks_ && !is_dots(name) && kernel(SYS_newfstatat, *marks_, name, &status, 0) == 0 &&
         (status.st_mode & layout::hidden_mark) != 0;
}

bool Listing::shows(const char* name) const {
  if (at_originals_)
    return !is_hidden(name) && !has_setting(layout::Setting::unlisted, Path(folder_.path, "/", name).text());
  struct stat status{};
  return !originals_ || is_hidden(name) || kernel(SYS_newfstatat, *originals_, name, &status, AT_SYMLINK_NOFOLLOW) < 0;
}

const dirent64* Listing::next() {
  while (true) {
    if (start_ == end_) {
      const Descriptor& source = at_originals_ ? originals_ : own_;
      const Result size = source ? kernel(SYS_getdents64, *source, entries_.data(), entries_.size()) : *source;
      start_ = 0;
      end_ = std::max(size, 0L);
      error_ = std::min(size, 0L);
      if (size < 0 || (size == 0 && !(at_originals_ && folder_.own))) return nullptr;
      at_originals_ = at_originals_ && size > 0;
      continue;
    }
    const auto* entry = reinterpret_cast<const dirent64*>(&entries_[start_]);
    start_ += entry->d_reclen;
    if (shows(entry->d_name)) return entry;
  }
}

Result require_empty(const Place& folder) {
  Listing listing(folder);
  while (const dirent64* entry = listing.next()) {
    if (!is_dots(entry->d_name)) return -ENOTEMPTY;
  }
  return listing.error();
}

bool needs_listing(int descriptor, Path& path) {
  if (!in_view() || kernel_path_of(descriptor, path) < 0 || to_view(path)) return false;
  if (!path.text().starts_with('/') || is_real(path.text())) return false;
  const Place place(AT_FDCWD, path.c_str(), Last::keep);
  return place.error == 0 && place.is_merged();
}

Result read_entries(int descriptor, void* buffer, std::size_t size) {
  Path path;
  if (!needs_listing(descriptor, path)) return kernel(SYS_getdents64, descriptor, buffer, size);
  // The descriptor's offset counts the entries that have been given out.
  const Result given = kernel(SYS_lseek, descriptor, 0, SEEK_CUR);
  if (given < 0) return given;
  const Place place(AT_FDCWD, path.c_str(), Last::keep);
  Listing listing(place);
  Result count = 0;
  std::size_t filled = 0;
  while (const dirent64* entry = listing.next()) {
    if (count >= given) {
      if (filled + entry->d_reclen > size && filled == 0) return -EINVAL;
      if (filled + entry->d_reclen > size) break;
      void* copy = std::memcpy(static_cast<char*>(buffer) + filled, entry, entry->d_reclen);
      static_cast<dirent64*>(copy)->d_off = count + 1;
      filled += entry->d_reclen;
    }
    ++count;
  }
  kernel(SYS_lseek, descriptor, std::max(count, given), SEEK_SET);
  return listing.error() < 0 ? listing.error() : static_cast<Result>(filled);
}

}  // namespace lockstep::private_files
