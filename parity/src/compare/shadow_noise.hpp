#pragma once

#include <map>

#include "compare/comparison.hpp"

namespace lockstep::parity {

/// The tolerance between two f64 shadows. f64 itself leaves next to nothing. But some values enter a shadow already
/// rounded, and where the sides have not rounded them alike, replays that move them show how far that can go.
class ShadowNoise {
 public:
  /// The turns must outlive it.
  explicit ShadowNoise(const StepPair& step) : step_(step) {}

  /// The largest root mean square of the difference that is known to be rounding so far.
  double allowed(const Gap& gap, double change) const;
  /// False if there is nothing more to try.
  bool measure_more();
  bool tried_each_side() const { return measurements_ >= 2; }

 private:
  const StepPair& step_;
  std::map<Key, double> noise_;
  std::size_t measurements_ = 0;
};

}  // namespace lockstep::parity
