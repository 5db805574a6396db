#pragma once

#include "compare/comparison.hpp"

namespace lockstep::parity {

/// Holds traces against one target in f64, where a difference of form leaves next to nothing and no ReLU flips. So it
/// sees faults far below the noise of f32, down to an ulp of the results.
class ExactTest {
 public:
  /// `target` must outlive this. `gradients` are those that the optimizers apply.
  ExactTest(const Turn& target, Values gradients, Selection selection);

  /// What `other` changes by more than an ulp, and by more than rounding its own constants to f32 could.
  Comparison compare(const Trace& other);

 private:
  Values run(const Trace& trace, ReplayRequest request = {}) const;

  const Turn& target_;
  Values gradients_;
  Selection selection_;
  Values results_;
  FollowKinks kinks_;
};

}  // namespace lockstep::parity
