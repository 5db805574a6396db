#pragma once

#include "sides/program/replay.hpp"

namespace lockstep::parity {

/// A replay in which only some of the bf16 products round their operands.
class RoundedReplay {
 public:
  /// None does.
  RoundedReplay(const Trace& trace, const ReplayRequest& request);
  /// Those at the chosen places do. An element that is off by at most `near` of its tensor's size keeps the side of a
  /// kink that it has in `exact`.
  RoundedReplay(const Trace& trace, const ReplayRequest& request, const RoundedReplay& exact,
                const std::function<bool(const Place&)>& rounds, double near);

  Values results;
  /// The most that any value is off, and that any gradient is from its own product's rounding.
  double forward_error = 0;
  double backward_error = 0;

 private:
  void run(const Trace& trace, const ReplayRequest& request, const std::function<bool(const Place&)>& rounds);
  Tensors watched(const detail::Op& op, Tensors inputs);

  const RoundedReplay* exact_ = nullptr;
  double near_ = 0;
  /// Only the exact replay keeps them; the others count along.
  std::vector<Tensors> at_kinks_;
  Tensors values_;
};

/// 0 if there is no whole to measure by, and 1 if the part is not finite.
double share_of(double part, double whole);

}  // namespace lockstep::parity
