#pragma once

#include "compare/comparison.hpp"
#include "diagnosis/findings.hpp"

namespace lockstep::parity {

/// Looks for places where only one side multiplies in bf16, and where that alone damages the step.
class RuinedProducts {
 public:
  /// Both sides must be traced. The findings hold a `Rounding`.
  std::vector<Finding> find(const StepPair& step, Which side);

 private:
  /// A search that has found nothing is repeated only once the error has doubled.
  double cleared_error_ = 0;
};

}  // namespace lockstep::parity
