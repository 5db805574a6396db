#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "sides/script/channel.hpp"
#include "sides/script/workspace.hpp"

// The turns of one side in a folder, to be checked later or elsewhere. docs/captures.md has the format.
namespace lockstep::parity::script {

/// What a capture says of its run.
struct CaptureFacts {
  std::string name;
  /// The module that replays it.
  std::string framework;
  std::int64_t steps = 0;
  std::int64_t skip = 0;
  /// Whether the script had no more to do.
  bool has_ended = false;
  /// The texts of the user's files that ran ops, by their names in reports.
  std::map<std::string, std::string> sources;
};

/// Writes the part of a capture that has this machine's ranks. Nothing shows in the folder before `finish`.
class CaptureWriter {
 public:
  /// It is an `Error` if the folder holds anything but other machines' parts.
  explicit CaptureWriter(const std::filesystem::path& folder);

  /// Takes the turns' tensors along, and removes their files.
  void add(std::vector<Json> turns);
  /// Of the run whose floats are nudged, of which only the checksums matter.
  void add_nudged(std::vector<Json> turns);
  /// `mask` gets a setting's name, or nothing for code, and a text. It gives the text without secrets.
  using Mask = std::function<std::string(const std::string&, const std::string&)>;
  void finish(const CaptureFacts& facts, const Mask& mask);

 private:
  void write(const std::string& name, const std::string& bytes);

  std::filesystem::path folder_;
  Workspace workspace_;
  std::filesystem::path part_;
  Json turns_ = Json::array();
  Json nudged_ = Json::array();
  Json files_ = Json::object();
};

class Capture {
 public:
  /// Reads all of it. It is an `Error` if it is damaged, lacks ranks, or has a newer format.
  explicit Capture(const std::filesystem::path& folder);

  const CaptureFacts& facts() const { return facts_; }
  /// Gives its turns as the script did, with links to its tensors in `links`, which it makes. `replayer` is a process
  /// that has the framework. The capture must outlive the channel.
  std::unique_ptr<Channel> play(const std::filesystem::path& links, std::unique_ptr<Channel> replayer) const;
  /// It is an `Error` if it has no nudged run.
  std::unique_ptr<Channel> play_nudged() const;

 private:
  void read_part(const std::filesystem::path& part);

  CaptureFacts facts_;
  /// By rank.
  std::map<int, std::vector<Json>> turns_;
  std::map<int, std::vector<Json>> nudged_;
};

}  // namespace lockstep::parity::script
