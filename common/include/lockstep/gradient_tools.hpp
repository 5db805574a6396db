#pragma once

#include "lockstep/optimizer.hpp"

// What can stand between `Optimizer::gradients` and `Optimizer::apply`.
namespace lockstep {

/// The Euclidean norm of all the gradients together.
Tensor global_norm(const Gradients& gradients, Line line = {});
/// Scales all gradients alike, so that their global norm is at most `limit`.
Gradients clip_by_global_norm(Gradients gradients, double limit, Line line = {});

/// A boolean scalar: whether no gradient holds an infinity or a NaN.
Tensor all_finite(const Gradients& gradients, Line line = {});

/// A `cond` without a second branch. So a step can skip an update, with the optimizer's memory and schedule, without
/// reading a value on the host.
void update_if(const Tensor& condition, const std::function<void()>& update, Line line = {});

/// Averages gradients over calls of a step, in the variables opt/PATH/accumulated. Give the step a `bool` argument that
/// says when to `take`: a counter that its host code keeps would be frozen in the trace. Make it outside any step.
class GradientAccumulator {
 public:
  explicit GradientAccumulator(const Modules& modules, detail::DefiningLine line = {});

  /// For batches of different sizes, let `weight` be the size. Weight 0 leaves the batch out, whatever it holds.
  void add(const Gradients& gradients, double weight = 1, Line line = {});
  /// For a weight that the step computes, such as a count of tokens. It needs no new trace. One that is not above 0
  /// counts as 0, but the parameters still count as having got a gradient.
  void add(const Gradients& gradients, const Tensor& weight, Line line = {});
  /// The weighted mean of what was added since the last call, for every parameter that got a gradient and is not
  /// frozen. A batch that gave it none counts as zero.
  Gradients take(Line line = {});

 private:
  detail::Slots* slots_;
  Variable weight_;
};

}  // namespace lockstep
