#pragma once

#include "check/watch.hpp"
#include "lockstep/parity/scripts.hpp"
#include "sides/script/room.hpp"
#include "sides/script/script.hpp"
#include "sides/script/version.hpp"
#include "sides/script/view.hpp"
#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {

/// For the question whether a script repeats itself.
struct Chance {
  /// The sources that get no seed.
  std::set<Unseeded::Source> free;
  bool reverses_listings = false;
  bool follows_lines = false;
  /// Generators whose seed comes from this line get a fixed one.
  Source pinned;
};

/// As the adapters call them.
inline constexpr std::array<std::string_view, 5> chance_names{"python", "numpy", "entropy", "framework", "hash"};

/// What all runs of one check have in common.
struct Conditions {
  const ScriptOptions& options;
  /// Asked now and then while a script is waited for.
  std::function<bool()> carry_on;
  /// Is told what both sides' shadows will need.
  std::function<void(const Room&)> announce;
  /// If the scripts are known not to train: the last call of their models that is traced, and the first.
  std::optional<Both<std::int64_t>> traced_calls;
  Both<std::int64_t> first_traced_call{1, 1};
  WatchLimits watch;
  /// Holds each run's own, so that no side finds another's among its temporary files.
  Workspace workspace = Workspace();

  std::int64_t default_steps = 5;

  std::int64_t steps() const { return options.steps.value_or(default_steps); }
};

WatchLimits watch_limits(const ScriptOptions& options);
/// Refuses numbers that make no sense, and makes the folders that are to be writable.
void prepare_options(const ScriptOptions& options);
void make_folder(const char* purpose, const std::filesystem::path& path);

/// How one run differs from a plain one.
struct Variation {
  /// For the right side of a script that is checked alone.
  bool is_eager_self = false;
  /// Changes all numbers that it reads of its models, to show whether any has a say in how it goes on.
  bool scrambles = false;
  std::optional<Chance> chance;
  bool is_captured = false;
};

/// One run of one version, in files of its own. When it ends, so do its processes and its files.
class ScriptRun {
 public:
  /// The conditions must outlive it.
  ScriptRun(Version version, Which side, const Conditions& conditions, Variation variation = {});

  /// Before either starts: where steps are skipped, the one that starts later finds what the other has written.
  void share_start_with(ScriptRun& other);

  /// Until `stop`.
  Script& script();
  void stop() { script_.reset(); }
  const View& view() const { return *view_; }
  /// For one who takes the turns without a `script`.
  std::unique_ptr<Channel> start(bool nudged);

 private:
  std::shared_ptr<View> make_view() const;
  Json adapter_settings() const;
  void make_room(const ModelSize& size) const;

  Version version_;
  const Conditions& conditions_;
  std::int64_t skip_;
  Which side_;
  Variation variation_;
  Workspace workspace_{&conditions_.workspace};
  std::shared_ptr<View> view_ = make_view();
  std::shared_ptr<View> heir_;
  std::optional<Script> script_;
};

}  // namespace lockstep::parity::script
