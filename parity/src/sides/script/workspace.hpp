#pragma once

#include <sys/types.h>

#include <filesystem>

namespace lockstep::parity::script {

/// The environment variable that starts the adapter. Its value names a folder inside the workspace.
inline constexpr const char* adapter_variable = "LOCKSTEP_CHECK";

/// A private temporary folder. When it ends, or this process does in any way, a process of its own kills all that was
/// started for it and removes it.
class Workspace {
 public:
  /// Inside the `outer` one, if there is any, which must outlive it.
  explicit Workspace(const Workspace* outer = nullptr);
  /// An outermost one inside `parent`.
  explicit Workspace(const std::filesystem::path& parent);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const std::filesystem::path& folder() const { return folder_; }
  /// The outermost workspace that it lies in, or itself.
  const std::filesystem::path& outermost() const { return outermost_; }

  /// Where all runs keep a second name for their large tensors, so that equal ones take their room once.
  std::filesystem::path pool() const { return outermost_ / "pool"; }

 private:
  std::filesystem::path folder_;
  std::filesystem::path outermost_;
  pid_t cleaner_ = 0;
  /// The cleaner waits for this pipe to close.
  int pipe_ = -1;
};

/// Lets the owner read and remove all below a folder of the workspace, whatever modes a side has set.
void grant_access(const std::filesystem::path& folder);

/// Throws an `Error` with the system's reason if `result` is negative.
int checked(int result, const char* what);

}  // namespace lockstep::parity::script
