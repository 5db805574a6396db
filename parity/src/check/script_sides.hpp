#pragma once

#include "check/watch.hpp"
#include "diagnosis/script/inspection.hpp"
#include "pairing/matcher.hpp"
#include "pairing/outputs.hpp"

namespace lockstep::parity::script {

/// Thrown where all that two sides have in common was only watched. Each must be traced up to its step.
struct UntracedOutputs {
  Both<std::int64_t> steps;
};

/// Takes two scripts in turn, so that they never run at the same moment, until they have updated often enough.
class ScriptSides final : public Sides {
 public:
  struct Plan {
    /// How often each parameter is to be updated.
    std::int64_t steps = 0;
    /// A fault of one side's own at a line which these patterns select is noted, and is no divergence.
    std::vector<std::string> ignore;
    /// Unless 0, it ends once so many turns have agreed.
    std::int64_t turns = 0;
    /// Whether to go on after a divergence, for the curves, and whether to look for its cause.
    bool goes_on = true;
    bool explains = true;
    WatchLimits watch;
    /// Unless empty, only these turns are judged.
    std::set<std::int64_t> late;
    /// Those of them that the right's shadow starts from the left's state, and the names that pair that state.
    std::set<std::int64_t> drifted;
    std::vector<Both<std::string>> names;

    /// One that watches nothing, and ends at a divergence.
    Plan for_rerun(std::int64_t most_turns, bool looks_for_cause) const;
  };

  /// The scripts must outlive it.
  ScriptSides(Script& left, Script& right, Plan plan);

  std::optional<PairedTurns> next(bool together) override;
  bool interrupted() const override { return interrupted_; }
  SideSummary summary(Which side) const override;
  FlowOrder order(Which side, const Turn& /*turn*/) const override;
  Values curves(Which side, const Turn& turn, const Comparison& comparison) override;
  std::optional<NonFiniteOrigin> origin_of_non_finite(Which side, const Turn& turn, const Key& key) override;
  void inspect(Tolerance& tolerance, Comparison& comparison, bool has_diverged, Diagnosis& diagnosis) override;
  void explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) override;
  void note_extent(Report& report) const override;
  void finish(Which side, Diagnosis& diagnosis) override;

  /// Of a side that has failed while it was watched, after a step that may yet show why.
  const std::optional<Error>& failure() const { return failure_; }
  const Watched& watched() const { return watch_.found(); }
  /// Set if the scripts do not train.
  const std::optional<PairedOutputs>& outputs() const { return outputs_; }
  /// Whether outputs that were only watched may differ, so that a pass has not shown them to agree.
  bool has_doubt() const { return outputs_ && outputs_->first_doubt; }
  const std::vector<Both<std::string>>& names() const { return matcher_.names(); }
  /// Whether the right was given all of the left's state that it needed, when that was last done.
  bool has_shared_all() const { return has_shared_all_; }

  /// The turns before the first divergence, with any tail.
  std::int64_t agreed() const { return agreed_; }
  /// For a progress line.
  std::int64_t updates() const { return std::min(std::max(left_.updates().fewest(), left_.turns() / 10), plan_.steps); }

 private:
  bool has_enough(const Script& script) const;
  std::optional<PairedTurns> advance(bool together);
  /// Watches up to the next late turn. False if there is none.
  bool reach_late_turn();
  std::optional<PairedTurns> pair_turns();
  std::optional<PairedTurns> next_outputs(bool together);
  PairedTurns ending(Which ended, std::int64_t step);
  void explain_outputs(const Comparison& comparison, Diagnosis& diagnosis) const;

  Script& left_;
  Script& right_;
  Both<Script*> scripts_{&left_, &right_};
  Plan plan_;
  std::int64_t agreed_ = 0;
  Matcher matcher_{scripts_};
  Inspection inspection_;
  Watch watch_{scripts_, plan_.watch};
  std::optional<PairedOutputs> outputs_;
  std::int64_t output_step_ = 0;
  bool has_shared_all_ = true;
  bool has_resumed_ = false;
  bool has_ended_ = false;
  std::optional<Error> failure_;
  bool is_inspected_ = false;
  /// The side that has ended while the other went on.
  std::optional<Which> ended_;
  bool is_over_ = false;
  bool has_diverged_ = false;
  bool interrupted_ = false;
  std::vector<ScriptNote> notes_;
};

}  // namespace lockstep::parity::script
