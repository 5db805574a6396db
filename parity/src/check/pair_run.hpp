#pragma once

#include "check/driver.hpp"
#include "check/script_run.hpp"
#include "check/script_sides.hpp"

namespace lockstep::parity::script {

/// Two versions and how they are run, from which any number of further checks can be made.
struct PairSetup {
  const Both<Version>& versions;
  const Conditions& conditions;
  Both<Variation> variations;
  ScriptSides::Plan plan;
};

/// One check of two scripts. When it ends, so do their processes and their files.
class PairRun {
 public:
  /// What the setup refers to must outlive it.
  explicit PairRun(const PairSetup& setup);

  CheckResult check();
  const ScriptSides& sides() const { return *sides_; }
  ScriptRun& operator[](Which side) { return side == Which::left ? *left_ : right_; }
  /// Ends the processes, and leaves the files.
  void stop();
  /// Has the left outlive this, and not be stopped, so that reruns can use its first turn.
  std::shared_ptr<ScriptRun> keep_left() { return left_; }

 private:
  Pairing pairing_;
  std::shared_ptr<ScriptRun> left_;
  ScriptRun right_;
  std::optional<ScriptSides> sides_;
};

}  // namespace lockstep::parity::script
