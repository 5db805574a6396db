#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"

namespace lockstep::parity {

/// One step of two sides, under common names.
struct PairedTurns {
  Both<Turn> turns;
  /// The side that ran first, whether the other began from its state, and whether they must have the same bits.
  Which leader = Which::left;
  bool shared = false;
  bool same_bits = false;
  /// Whether it was only watched, and has no verdict.
  bool is_watched = false;
};

/// Two sides as the loop over steps sees them.
class Sides {
 public:
  Sides() = default;
  Sides(const Sides&) = delete;
  Sides& operator=(const Sides&) = delete;
  virtual ~Sides() = default;

  /// Nothing once the check is over. The calls below are about the latest step.
  virtual std::optional<PairedTurns> next(bool together) = 0;
  virtual bool interrupted() const = 0;
  virtual SideSummary summary(Which side) const = 0;
  /// Empty if the side does not know.
  virtual FlowOrder order(Which side, const Turn& turn) const = 0;
  /// What the curves show of a turn.
  virtual Values curves(Which side, const Turn& turn, const Comparison& comparison) = 0;
  virtual std::optional<NonFiniteOrigin> origin_of_non_finite(Which side, const Turn& turn, const Key& key) = 0;

  /// Once the tolerance has had its word on a step: further tests, which may condemn tensors and add findings.
  virtual void inspect(Tolerance& tolerance, Comparison& comparison, bool has_diverged, Diagnosis& diagnosis) = 0;
  /// At the first divergence, and at each step after it.
  virtual void explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) = 0;
  virtual void follow_up(const StepPair& /*step*/, Diagnosis& /*diagnosis*/) {}
  /// After the last step: how far the check got, where the steps that were given do not show that.
  virtual void note_extent(Report& /*report*/) const {}
  /// After the last step: the notes and symptoms.
  virtual void finish(Which side, Diagnosis& diagnosis) = 0;
};

}  // namespace lockstep::parity
