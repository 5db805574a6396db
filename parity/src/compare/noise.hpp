#pragma once

#include "compare/comparison.hpp"

namespace lockstep::parity {

/// How many times its noise a tensor may be off.
inline constexpr double noise_margin = 8;

/// How far rounding can move each result of one step in f32, as shown by replays that round differently. No
/// measurement holds a side's f32 kernels against f64, so a wrong kernel cannot pass as noise. What bf16
/// products cost does count as noise, since `RuinedProducts` judges it.
class Noise {
 public:
  explicit Noise(const StepPair& step);

  /// Updates are half of a replay, and are left out until one of them is still to be excused. It then starts anew.
  void cover(const Comparison& comparison);
  /// Takes one more measurement; false if there is none left. It is an `Error` if the step cannot be replayed.
  bool measure_more();
  /// Whether further measurements would be more of the same.
  bool tried_each_kind() const;
  /// The root mean square that the measurements so far allow.
  double allowed(const Key& key) { return allowed_[key]; }

 private:
  /// Counts the distance between two runs that are both right as noise.
  void include(const Values& one, const Values& other, double margin);

  StepPair step_;
  /// The sides that have a trace, and their undisturbed results.
  std::vector<std::pair<const Turn*, Values>> traced_;
  std::map<Key, double> allowed_;
  std::size_t measurements_ = 0;
  bool with_updates_ = false;
};

}  // namespace lockstep::parity
