#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "sides/script/view.hpp"

namespace lockstep::parity::script {

/// Notices a script that imports a framework in a Python that the adapter cannot enter. Other such Pythons are left to
/// run, since tools and libraries start them.
class UnwatchedImports {
 public:
  /// `folder` is where the adapter's start-up leaves its notes.
  UnwatchedImports(const View& view, std::filesystem::path folder) : view_(view), folder_(std::move(folder)) {}

  /// Why a Python that has begun such an import since the last call, or that is all of `command`, cannot be
  /// watched.
  std::optional<std::string> find(const std::string& command);
  /// The same for any Python of the side that was too old, whatever it imported.
  std::optional<std::string> too_old(std::optional<pid_t> process = std::nullopt) const;

 private:
  /// The versions by process.
  std::map<pid_t, std::string> old_pythons() const;

  const View& view_;
  std::filesystem::path folder_;
  std::streamoff position_ = 0;
};

}  // namespace lockstep::parity::script
