#pragma once

#include "compare/comparison.hpp"
#include "diagnosis/findings.hpp"

namespace lockstep::parity {

/// The largest sizes so far. Beside a model's own, once it fits its data, any noise would look like damage.
struct Yardsticks {
  /// The norm of all gradients together, and the root mean square of each gradient and loss.
  double gradients = 0;
  std::map<Key, double> each;
};

/// Looks for places where only one side multiplies in bf16, and where that alone damages the step.
class RuinedProducts {
 public:
  /// Both sides must be traced. The findings hold a `Rounding`.
  std::vector<Finding> find(const StepPair& step, Which side);

 private:
  Yardsticks largest_;
  /// A search that has found nothing is repeated only once the harm has doubled.
  double cleared_harm_ = 0;
};

}  // namespace lockstep::parity
