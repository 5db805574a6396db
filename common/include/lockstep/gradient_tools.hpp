#pragma once

#include "lockstep/optimizer.hpp"

// What can stand between `Optimizer::gradients` and `Optimizer::apply`.
namespace lockstep {

/// The Euclidean norm of all the gradients together.
Tensor global_norm(const Gradients& gradients, Line line = {});
/// Scales all gradients alike, so that their global norm is at most `limit`.
Gradients clip_by_global_norm(Gradients gradients, double limit, Line line = {});

/// Averages gradients over calls of a step, in the variables opt/PATH/accumulated. Give the step a `bool` argument that
/// says when to `take`: a counter that its host code keeps would be frozen in the trace. Make it outside any step.
class GradientAccumulator {
 public:
  explicit GradientAccumulator(const Modules& modules, Line line = {});

  /// For batches of different sizes, let `weight` be the size. Weight 0 leaves the batch out, whatever it holds.
  void add(const Gradients& gradients, double weight = 1, Line line = {});
  /// The weighted mean of what was added since the last call, for every parameter that got a gradient and is not
  /// frozen. A batch that gave it none counts as zero.
  Gradients take(Line line = {});

 private:
  detail::Slots* slots_;
  Variable weight_;
};

}  // namespace lockstep
