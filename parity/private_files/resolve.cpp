#include "resolve.hpp"

#include <linux/openat2.h>

#include <utility>

#include "plain_folders.hpp"

namespace lockstep::private_files {
namespace {

constexpr int most_links = 40;

/// Follows a path from the root, one component at a time, since a link in any of them may lead to the other layer.
class Walk {
 public:
  Walk(Place& place, Last last) : place_(place), last_(last) {}

  Result run() {
    if (const Result result = begin(); result < 0) return result;
    while (true) {
      if (pending_.too_long()) return -ENAMETOOLONG;
      if (plain_from_ > 0 && place_.is_folder() && std::exchange(may_skip_, false)) skip_plain_folders();
      const std::size_t start = pending_.text().find_first_not_of('/', done_);
      if (start == std::string_view::npos) break;
      if (!place_.exists()) return -ENOENT;
      if (!place_.is_folder()) return -ENOTDIR;
      done_ = std::min(pending_.text().find('/', start), pending_.size());
      const bool is_last = pending_.text().find_first_not_of('/', done_) == std::string_view::npos;
      const std::string_view name = rest_of(first_of(pending_.text(), done_), start);
      if (is_last) {
        if (plain_from_ > 0 && !was_known_) remember_plain(place_.path.text(), plain_from_, changes_);
        place_.ends_in_slash = done_ < pending_.size();
        place_.ends_in_dots = place_.ends_in_dots || name == "." || name == "..";
      }
      if (name == ".") continue;
      if (name == "..") {
        restart_at(parent_of(place_.path.text()));
        continue;
      }
      if (const Result result = enter(name); result < 0) return result;
      const bool follows = !is_last || last_ == Last::follow || (last_ == Last::keep && place_.ends_in_slash);
      if (place_.type != S_IFLNK || !follows) continue;
      if (const Result result = follow(); result < 0) return result;
      if (place_.real) return 0;
    }
    place_.real = is_real(place_.path.text());
    place_.diverted = place_.diverted || (place_.own && !place_.is_merged());
    return place_.ends_in_slash && place_.exists() && !place_.is_folder() ? -ENOTDIR : 0;
  }

 private:
  Result begin() {
    if (place_.given[0] != '/') {
      if (const Result result = kernel_path_of(place_.base, pending_); result < 0) return result;
      if (!pending_.text().starts_with('/')) return -ENOTDIR;
      pending_.append("/");
    }
    pending_.append(place_.given);
    place_.diverted = to_view(pending_);
    restart_at("");
    const std::string_view folder = last_folder();
    plain_from_ = recall_plain(folder, changes_);
    if (plain_from_ > 0) {
      place_.path.append(folder);
      place_.own = may_be_hidden_ = false;
      was_known_ = true;
      done_ = folder.size();
    }
    return 0;
  }

  std::string_view last_folder() const {
    return first_of(pending_.text(), pending_.text().rfind('/', pending_.text().find_last_not_of('/')));
  }

  /// Goes on with `start` in place of all that has been walked.
  void restart_at(std::string_view start) {
    pending_.replace_start(done_, start);
    done_ = 0;
    place_.path.resize(0);
    place_.type = S_IFDIR;
    place_.own = place_.original = may_be_hidden_ = may_skip_ = true;
    plain_from_ = 0;
  }

  /// Where only originals remain, the kernel can walk to the last folder at once, unless it meets a link.
  void skip_plain_folders() {
    const std::size_t end = last_folder().size();
    const std::string_view folders = rest_of(first_of(pending_.text(), end), done_);
    if (folders.empty() || folders.ends_with('/')) return;
    for (std::string_view rest = rest_of(folders, 1); !rest.empty();) {
      const std::string_view name = take_until(rest, '/');
      if (name.empty() || name == "." || name == "..") return;
    }
    const std::size_t walked = place_.path.size();
    place_.path.append(folders);
    const open_how how{.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    const Result folder = is_within(place_.path.text(), settings().files)
                              ? -ENOENT
                              : kernel(SYS_openat2, AT_FDCWD, place_.path.c_str(), &how, sizeof how);
    if (folder < 0) return place_.path.resize(walked);
    kernel(SYS_close, folder);
    done_ = end;
  }

  /// The mark is read before the own file, which a writer puts there first. So a file that is replaced is never
  /// missing.
  Result enter(std::string_view name) {
    Path& path = place_.path;
    path.append("/", name);
    // A program that walks through the workspace would otherwise find the root again there.
    if (path.text() == settings().files) return -ENOENT;
    struct stat status{};
    may_be_hidden_ = may_be_hidden_ && place_.original && look_up(settings().hidden, status) == 0;
    if (may_be_hidden_ && (status.st_mode & layout::hidden_mark) != 0) place_.original = false;
    place_.type = 0;
    if (place_.own) {
      const Result result = look_up(settings().files, status);
      if (result < 0 && result != -ENOENT) return result;
      place_.own = result == 0;
      if (place_.own) place_.type = status.st_mode & S_IFMT;
    }
    if (place_.original) {
      const Result result = status_of(path.c_str(), status);
      if (result < 0 && result != -ENOENT && !place_.own) return result;
      place_.original = result == 0 && (!place_.own || place_.type == (status.st_mode & S_IFMT));
      if (place_.original) place_.type = status.st_mode & S_IFMT;
    }
    place_.diverted = place_.diverted || (place_.own && !place_.is_merged());
    if (plain_from_ == 0 && !place_.own && !may_be_hidden_) plain_from_ = path.size();
    return 0;
  }

  Result look_up(std::string_view tree, struct stat& status) const {
    return status_of(Path(tree, place_.path).c_str(), status);
  }

  Result follow() {
    if (++links_ > most_links) return -ELOOP;
    if (served_thread != 0 && (place_.path.text() == "/proc/self" || place_.path.text() == "/proc/thread-self")) {
      place_.diverted = true;
      restart_at(Path("/proc/", served_thread).text());
      return 0;
    }
    Path target;
    if (const Result result = target.read_link(place_.stored().c_str()); result < 0) return result;
    if (place_.path.text().starts_with("/proc/") && has_no_name(target.text())) {
      place_.path.append(rest_of(pending_.text(), done_));
      place_.real = true;
      return 0;
    }
    place_.diverted = to_view(target) || place_.diverted;
    if (!target.text().starts_with('/'))
      target.replace_start(0, first_of(place_.path.text(), place_.path.text().rfind('/') + 1));
    restart_at(target.text());
    return 0;
  }

  /// Of a link in /proc to a pipe, a socket or a file that was removed.
  bool has_no_name(std::string_view target) const {
    if (!target.starts_with('/')) return target.find(':') != std::string_view::npos;
    struct stat status{};
    return target.ends_with(" (deleted)") && kernel(SYS_newfstatat, AT_FDCWD, place_.path.c_str(), &status, 0) == 0 &&
           status.st_nlink == 0;
  }

  Place& place_;
  Last last_;
  Path pending_;
  /// How much of `pending_` has been walked.
  std::size_t done_ = 0;
  bool may_be_hidden_ = true;
  /// The length of the first path on the way below which the side has changed nothing, or 0.
  std::size_t plain_from_ = 0;
  bool may_skip_ = true;
  bool was_known_ = false;
  std::uint64_t changes_ = changes_so_far();
  int links_ = 0;
};

}  // namespace

Place::Place(int folder, const char* given_path, Last last) : base(folder), given(given_path) {
  if (!in_view() || given == nullptr || given[0] == '\0') {
    real = true;
  } else {
    error = Walk(*this, last).run();
  }
}

bool to_view(Path& path) {
  const std::string_view files = settings().files;
  if (files.empty() || path.size() <= files.size() + 1 || !is_within(path.text(), files)) return false;
  path.replace_start(files.size(), "");
  return true;
}

Result kernel_path_of(int descriptor, Path& path) {
  if (descriptor == AT_FDCWD) return path.read_working_folder();
  if (descriptor < 0) return -EBADF;
  const Result result = path.read_link(Path("/proc/thread-self/fd/", descriptor).c_str());
  if (result != -ENOENT) return result;
  // Sandboxes may lack the thread's folder, and the process's is empty once its first thread has ended.
  return path.read_link(Path("/proc/self/fd/", descriptor).c_str()) < 0 ? -EBADF : 0;
}

}  // namespace lockstep::private_files
