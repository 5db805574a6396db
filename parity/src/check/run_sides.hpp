#pragma once

#include "check/driver.hpp"
#include "diagnosis/cause_search.hpp"
#include "diagnosis/runs/examiner.hpp"
#include "diagnosis/runs/ruined_products.hpp"

namespace lockstep::parity {

/// Two programs, records or jobs, of which the second takes from the leader what the `Pairing` says.
class RunSides final : public Sides {
 public:
  /// All must outlive it.
  RunSides(Run& left, Run& right, const Pairing& pairing) : runs_{&left, &right}, pairing_(pairing) {}

  std::optional<PairedTurns> next(bool together) override;
  bool interrupted() const override { return interrupted_; }
  SideSummary summary(Which side) const override { return runs_[side]->summary(); }
  FlowOrder order(Which side, const Turn& turn) const override { return runs_[side]->order(turn); }
  Values curves(Which side, const Turn& turn, const Comparison& comparison) override {
    return runs_[side]->free_results(turn, comparison.verdict() == Verdict::identical);
  }
  std::optional<NonFiniteOrigin> origin_of_non_finite(Which side, const Turn& turn, const Key& key) override {
    return runs_[side]->origin_of_non_finite(turn, key);
  }
  void inspect(Tolerance& tolerance, Comparison& comparison, bool has_diverged, Diagnosis& diagnosis) override;
  void explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) override;
  void follow_up(const StepPair& step, Diagnosis& diagnosis) override;
  void finish(Which side, Diagnosis& diagnosis) override { runs_[side]->finish(side, diagnosis); }

 private:
  void find_ruined_products(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis);
  void compare_first_values(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) const;

  Both<Run*> runs_;
  Both<std::unique_ptr<Examiner>> examiners_{examiner_for(*runs_.left), examiner_for(*runs_.right)};
  const Pairing& pairing_;
  CauseSearch search_;
  Both<RuinedProducts> ruined_;
  std::int64_t taken_ = 0;
  bool interrupted_ = false;
};

/// Steps two runs until one ends, and judges them. It is an `Error` if there was nothing to compare.
CheckResult check_runs(Run& left, Run& right, const Pairing& pairing);

/// Steps them without judging, as when the second only writes down what the first does. Returns the steps taken.
std::int64_t step_runs(Run& first, Run& second, const Pairing& pairing);

}  // namespace lockstep::parity
