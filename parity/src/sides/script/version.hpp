#pragma once

#include <optional>

#include "sides/script/capture.hpp"
#include "sides/script/command.hpp"

namespace lockstep::parity::script {

/// What a side is to run: a command, and the files that it sees otherwise than they are.
struct Version {
  /// What the user called it, and the git revision, if one was asked for.
  std::string name;
  std::string revision;
  Command command;
  /// By absolute path. Nothing stands for a file that is not there.
  std::map<std::filesystem::path, std::optional<std::string>> files;

  /// If it has run already. Then the command only replays.
  std::shared_ptr<const Capture> capture;

  /// Absolute, and without symbolic links.
  std::filesystem::path folder() const;
  /// A file as the side finds it; nothing if it is missing, or too large to be source or configuration.
  std::optional<std::string> read(const std::filesystem::path& file) const;
};

/// What reports call a file: its path from the folder where the check was started, unless that is far away.
std::string shown_name(const std::filesystem::path& file);

/// With a `revision`, the side sees that one's tracked files, and the other files as they are. Git only reads. A side
/// that is a folder is a capture.
Version make_version(const std::string& side, const std::string& python, const std::filesystem::path& folder,
                     const std::string& revision);

}  // namespace lockstep::parity::script
