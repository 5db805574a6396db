#pragma once

#include "lockstep/detail/loop.hpp"

namespace lockstep::detail {

/// What the tape asks of a tracer for a loop. The tracer puts each op into the body of the current round.
class BodyTracer {
 public:
  /// The number of a new body within the current one. One that `follows` another runs as many rounds as that did, and
  /// may use its tensors, which then have their values of the same round.
  virtual int open_body(const Rounds& rounds, int follows) = 0;

  // In the body's round.

  /// One more tensor of the state.
  virtual Tensor carry(const Tensor& first) = 0;
  /// Along the first axis.
  virtual Tensor slice(const Tensor& sequence) = 0;
  virtual void end_body(TensorSpan next_state, TensorSpan outputs) = 0;

  // After it.

  /// Gives the last state, and then the outputs, stacked on the first axis. Only a user's branch has a `condition`.
  virtual Tensors add_loop(int body, const Tensor& condition) = 0;
  /// Whether anyone still holds a tensor of the body.
  virtual bool is_held(int body) const = 0;

 protected:
  ~BodyTracer() = default;
};

}  // namespace lockstep::detail
