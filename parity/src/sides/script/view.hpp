#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {

using Variables = std::map<std::string, std::string>;

/// The file system as one run of a side sees it: as it is, plus that run's own changes. Relative paths start from the
/// folder that the check runs in.
class View {
 public:
  /// Makes its folder inside the workspace. Below the `writable` paths, which must exist, writes are real.
  explicit View(const Workspace& workspace, std::vector<std::filesystem::path> writable = {});
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  /// Before `start` and `inherit`: the side finds a file with these bytes there, in place of whatever is. It has the
  /// mode of the file that it replaces. Symbolic links to folders on the way are followed.
  void put(const std::filesystem::path& path, std::string_view bytes);
  /// Likewise: the side finds nothing there.
  void remove(const std::filesystem::path& path);
  /// Takes over what another side has written and removed so far, but not what it was given by `put` and `remove`.
  /// Does nothing a second time, or after the start.
  void inherit(const View& other);

  /// Starts the side's first process. `spawn` gets the environment that leads into the view, and the kernel's path of
  /// the working folder. It runs in a thread that can write nowhere else, where the kernel has Landlock. Every
  /// descendant gets `fallbacks` where it lacks them, and `first_items` at the front of those lists.
  void start(const std::filesystem::path& working_folder, Variables environment, const Variables& fallbacks,
             const Variables& first_items,
             const std::function<void(const Variables&, const std::filesystem::path&)>& spawn);

  /// The regular files that the side has opened for reading so far, with the Python sources that it imported from
  /// outside site-packages. The paths are absolute and have no symbolic links.
  std::set<std::filesystem::path> files_read() const;
  struct Reading {
    pid_t process;
    std::filesystem::path file;
  };
  /// Each such opening from `position` on, which starts at 0 and is moved past them.
  std::vector<Reading> readings_from(std::streamoff& position) const;
  /// Has a line for each program that was not started, and why.
  std::filesystem::path refusals() const;

  /// Copies the side's own files out: those below its working folder to `folder`, and others to `folder/_elsewhere`.
  void keep_in(const std::filesystem::path& folder) const;

 private:
  std::filesystem::path own(const std::filesystem::path& path) const;
  void require_untouched() const;
  void make_own_folder(const std::filesystem::path& path);

  std::filesystem::path workspace_;
  std::filesystem::path pool_;
  std::filesystem::path unlisted_;
  std::filesystem::path folder_;
  std::vector<std::filesystem::path> writable_;
  /// By `put` and `remove`.
  std::set<std::filesystem::path> given_;
  bool has_inherited_ = false;
  /// Empty before the start.
  std::filesystem::path working_folder_;
};

}  // namespace lockstep::parity::script
