#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <string_view>

#include "kernel.hpp"

namespace lockstep::private_files {

// `substr` can throw, and would so bring in the C++ library.
inline std::string_view first_of(std::string_view text, std::size_t count) {
  text.remove_suffix(text.size() - std::min(count, text.size()));
  return text;
}

inline std::string_view rest_of(std::string_view text, std::size_t start) {
  text.remove_prefix(std::min(start, text.size()));
  return text;
}

/// Returns what precedes the first `separator`, and leaves in `text` what follows it.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = first_of(text, text.find(separator));
  text = rest_of(text, taken.size() + 1);
  return taken;
}

inline bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

inline std::string_view parent_of(std::string_view path) { return first_of(path, path.rfind('/')); }
inline std::string_view name_of(std::string_view path) { return rest_of(path, path.rfind('/') + 1); }

/// A path that needs no heap. The root is the empty one, so a child is always its parent, a slash and a name.
class Path {
 public:
  template <class... Parts>
  explicit Path(const Parts&... parts) {
    resize(0);
    append(parts...);
  }

  template <class... Parts>
  void append(const Parts&... parts) {
    (add(parts), ...);
  }

  void resize(std::size_t size) {
    size_ = std::min<std::size_t>(size, PATH_MAX);
    letters_[size_] = '\0';
  }

  /// `text` must lie elsewhere.
  void replace_start(std::size_t count, std::string_view text) {
    const std::size_t kept = size_ - count;
    if (kept >= PATH_MAX || text.size() >= PATH_MAX - kept) return overflow();
    std::memmove(&letters_[text.size()], &letters_[count], kept);
    std::copy(text.begin(), text.end(), letters_.begin());
    resize(text.size() + kept);
  }

  Result read_link(const char* link) {
    const Result size = kernel(SYS_readlinkat, AT_FDCWD, link, letters_.data(), PATH_MAX);
    resize(std::max(size, 0L));
    return size;
  }

  Result read_working_folder() {
    const Result size = kernel(SYS_getcwd, letters_.data(), PATH_MAX);
    resize(std::max(size - 1, 0L));
    return size;
  }

  /// The kernel refuses such a path too, so one that was cut short never names another file.
  bool too_long() const { return size_ == PATH_MAX; }
  std::size_t size() const { return size_; }
  const char* c_str() const { return size_ == 0 ? "/" : letters_.data(); }
  std::string_view text() const { return {letters_.data(), size_}; }

 private:
  void overflow() {
    letters_.fill('/');
    resize(PATH_MAX);
  }

  void add(const Path& other) { add(other.text()); }

  void add(std::string_view text) {
    if (size_ + text.size() >= PATH_MAX) return overflow();
    std::copy(text.begin(), text.end(), &letters_[size_]);
    resize(size_ + text.size());
  }

  void add(unsigned long number) {
    if (number >= 10) add(number / 10);
    add(std::string_view(&"0123456789"[number % 10], 1));
  }

  std::array<char, PATH_MAX + 1> letters_;
  std::size_t size_;
};

}  // namespace lockstep::private_files
