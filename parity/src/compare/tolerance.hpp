#pragma once

#include <algorithm>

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
  /// What the recorder replaced by less than this was only rounded otherwise.
  static constexpr double replaced_by_rounding = 1e-5;

  // The thresholds for scripts. Unless it says otherwise, each is relative to the size of what is compared.

  /// Between two shadows, beside what their rounded inputs explain: of a tensor, of the largest in its group, and of a
  /// weight's change. An optimizer that divides by a gradient's size blows up the noise of one that is truly zero.
  static constexpr double shadow_gap = 1e-9;
  static constexpr double shadow_group_gap = 1e-12;
  static constexpr double shadow_change_gap = 1e-6;
  /// How many times the effect of moving those inputs is allowed.
  static constexpr double jitter_margin = 8;
  /// Moving f32 values this far flips more ReLUs than rounding does.
  static constexpr double flipping = 0x1p-14;
  /// For pairing. It is loose enough for values that entered rounded: a wrong pair raises an alarm, and hides no fault.
  static constexpr double alike = 1e-5;

  /// Two rows of outputs are the same in two shadows within the first. In real runs they are within the second times
  /// the error that was seen in traced ones.
  static constexpr double same_row = 1e-6;
  static constexpr double watched_row_margin = 8;
  /// A watched step is looked at if its losses are this far apart, and so many times as far as any before.
  static constexpr double least_loss_jump = 1e-4;
  static constexpr double loss_jump = 10;
  /// An op's real result is plainly right within so many ulps of f64, and else within so many times its measured noise.
  static constexpr double audit_ulps = 16;
  static constexpr double audit_margin = 16;
  /// Between a gradient and finite differences, and what f64 may lose in a loss.
  static constexpr double slope_gap = 1e-5;
  static constexpr double f64_loss_noise = 1e-14;

  /// A real result is plainly its shadow's within the first two, of itself and of its group's largest. For state, they
  /// are ulps of f32 and a share of its change, which f32 misses by up to that in Adam's `1 - beta2^t`.
  static constexpr double plain_gap = 1e-5;
  static constexpr double plain_group_gap = 1e-6;
  static constexpr double plain_state_ulps = 4;
  static constexpr double plain_change_gap = 1e-3;
  /// Otherwise a replay in the real formats must give it, within so many times that replay's own distance from f64.
  static constexpr double reproduction_margin = 4;

  /// Rounding at one place is a fault if it gives some value this error, and moves the gradients by `least_harm` and
  /// `harm_margin` times as far as a typical place does.
  static constexpr double damaging_error(double format_ulp) { return std::max(0.03, 4 * format_ulp); }
  static constexpr double least_harm = 0.003;
  /// A few tiny gradients underflow in any run in f16, so there it takes more.
  static constexpr double least_backward_harm = 0.02;
  static constexpr double harm_margin = 5;
  /// For our own bf16 products, as shares of the largest so far: of all gradients, and of one gradient or loss.
  static constexpr double least_product_harm = 0.1;
  static constexpr double least_product_harm_to_one = 0.3;
  /// Where it changes whole numbers, which no rounding is meant to do, this margin is enough.
  static constexpr double merging_margin = 2;
  /// An update that loses this share of its length is a fault too.
  static constexpr double most_lost = 0.5;
  /// So is one whose error is this many times its length. A single rounding to the nearest value stays under 1.
  static constexpr double most_astray = 1.5;
  /// It parts two sides if the other has less than this share of the harm.
  static constexpr double shared_harm = 0.5;
  /// Beside others this much larger, a tensor is f64's noise around zero.
  static constexpr double truly_zero = 1e-9;

  /// A trial mends two results that are `gap` apart if it leaves this much. Tables that a script works out in f32 leave
  /// more than f64's own noise.
  static constexpr double mended_share = 1e-3;
  static constexpr double mended_gap(double gap) { return std::clamp(mended_share * gap, 1e-10, 1e-6); }

  /// The turns must outlive it.
  explicit Tolerance(const StepPair& step);

  /// Excuses what rounding explains in the sides' own results. Returns the rule that it used.
  Rule judge(Comparison& comparison);
  /// The same for any other two results of this step, such as replays.
  void excuse(Comparison& comparison);
  /// Excuses what the fixed bounds for bf16 allow.
  void excuse_as_half(Comparison& comparison);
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
