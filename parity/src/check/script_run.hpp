#pragma once

#include "lockstep/parity/scripts.hpp"
#include "sides/script/script.hpp"
#include "sides/script/version.hpp"
#include "sides/script/view.hpp"
#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {

/// What all runs of one check have in common.
struct Conditions {
  const ScriptOptions& options;
  std::optional<std::uint64_t> seed;
  /// Asked now and then while a script is waited for.
  std::function<bool()> carry_on;
  /// Holds each run's own, so that no side finds another's among its temporary files.
  Workspace workspace = Workspace();
};

/// One run of one version, in files of its own. When it ends, so do its processes and its files.
class ScriptRun {
 public:
  /// The conditions must outlive it. `is_eager_self` is for the right side of a script that is checked alone.
  ScriptRun(Version version, Which side, const Conditions& conditions, bool is_eager_self = false);

  /// Before either starts: where steps are skipped, the one that starts later finds what the other has written.
  void share_start_with(ScriptRun& other);

  /// Until `stop`.
  Script& script();
  void stop() { script_.reset(); }
  const View& view() const { return *view_; }

 private:
  std::shared_ptr<View> make_view() const;
  std::unique_ptr<Channel> start(bool nudged);

  Version version_;
  const Conditions& conditions_;
  std::int64_t skip_;
  bool is_eager_self_;
  Workspace workspace_{&conditions_.workspace};
  std::shared_ptr<View> view_ = make_view();
  std::shared_ptr<View> heir_;
  std::optional<Script> script_;
};

}  // namespace lockstep::parity::script
