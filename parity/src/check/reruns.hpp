#pragma once

#include "check/driver.hpp"
#include "check/script_run.hpp"
#include "check/script_sides.hpp"
#include "diagnosis/edits/edits.hpp"

namespace lockstep::parity::script {

/// Proves which edits make two scripts diverge, by checking the left against the right with some of them applied.
class Reruns {
 public:
  /// All must outlive it. `announce` is called before each rerun, with its number and the edits that are still suspect.
  Reruns(const Version& left, const Edits& edits, const Conditions& conditions, ScriptSides::Plan plan,
         std::function<void(std::int64_t rerun, std::size_t candidates)> announce)
      : version_(left),
        edits_(edits),
        conditions_(conditions),
        plan_(std::move(plan)),
        announce_(std::move(announce)) {}

  /// For a check whose sides have parted at `turn`: rewrites its findings, and gives it the patch.
  /// `left` may be that check's own run of the left, or null.
  void explain(CheckResult& result, std::int64_t turn, std::shared_ptr<ScriptRun> left);

 private:
  struct Trial {
    RerunOutcome outcome;
    Diagnosis diagnosis;
  };
  Trial run(const EditSet& applied, std::int64_t turns, std::size_t candidates, bool explains);

  const Version& version_;
  const Edits& edits_;
  const Conditions& conditions_;
  ScriptSides::Plan plan_;
  std::function<void(std::int64_t, std::size_t)> announce_;
  std::int64_t spent_ = 0;
  /// While only first turns are compared, one run of the left serves them all.
  std::shared_ptr<ScriptRun> left_;
  /// What the right has read with each set of edits.
  std::map<EditSet, Paths> read_;
};

}  // namespace lockstep::parity::script
