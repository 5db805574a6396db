#pragma once

#include "compare/exact.hpp"
#include "compare/noise.hpp"
#include "compare/shadow_noise.hpp"

namespace lockstep::parity {

/// What decides between rounding and a fault, from the sharpest to the bluntest.
enum class Rule {
  bits,          ///< one program in one precision
  f64,           ///< both sides in f64
  shadow,        ///< both sides replayed in f64, with what entered rounded measured
  noise,         ///< each tensor's own, measured by replays
  third_record,  ///< each tensor's distance from a run in f64
  bounds,        ///< fixed, for f32
  half_bounds,   ///< fixed, for 16-bit floats
};

/// Judges one step of two sides, by the best rule that they offer evidence for.
class Tolerance {
 public:
  /// The turns must outlive it.
  explicit Tolerance(const StepPair& step);

  /// Excuses what rounding explains in the sides' own results. Returns the rule that it used.
  Rule judge(Comparison& comparison);
  /// The same for any other two results of this step, such as replays.
  void excuse(Comparison& comparison);
  /// For two traces that differ: replays them in f64, and condemns what `judge` took for noise but is not.
  void look_under_noise(Comparison& comparison);
  /// Whether the replay of `patched` agrees with that of the right side. It is an `Error` if it cannot run.
  bool agrees(const Trace& patched);

  const StepPair& step() const { return step_; }
  const Values& gradients() const { return gradients_; }
  Rule rule() const { return rule_; }

 private:
  /// The root mean square of the step's change to a tensor.
  double change(const Key& key);
  /// By what is known so far.
  double excess(const Gap& gap);
  /// False if no further replay could excuse anything.
  bool measure_more(const Comparison& comparison);
  ExactTest& exact();

  StepPair step_;
  Values gradients_;
  Rule rule_;
  Noise noise_;
  ShadowNoise shadow_noise_;
  std::map<Key, double> changes_;
  std::optional<ExactTest> exact_;
  Values target_;
};

}  // namespace lockstep::parity
