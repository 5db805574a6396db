#pragma once

#include "check/sides.hpp"
#include "diagnosis/script/inspection.hpp"
#include "pairing/matcher.hpp"

namespace lockstep::parity::script {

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
  void finish(Which side, Diagnosis& diagnosis) override;

  /// The turns before the first divergence, with any tail.
  std::int64_t agreed() const { return agreed_; }
  /// For a progress line.
  std::int64_t updates() const { return std::min(std::max(left_.fewest_updates(), left_.turns() / 10), plan_.steps); }

 private:
  bool has_enough(const Script& script) const;
  std::optional<PairedTurns> advance(bool together);

  Script& left_;
  Script& right_;
  Both<Script*> scripts_{&left_, &right_};
  Plan plan_;
  std::int64_t agreed_ = 0;
  Matcher matcher_{scripts_};
  Inspection inspection_;
  /// The side that has ended while the other went on.
  std::optional<Which> ended_;
  bool is_over_ = false;
  bool has_diverged_ = false;
  bool interrupted_ = false;
  std::vector<ScriptNote> notes_;
};

}  // namespace lockstep::parity::script
