#pragma once

#include <functional>

#include "lockstep/optimizer.hpp"

namespace lockstep {

struct WeightAverageOptions {
  /// The share of the average that an update keeps.
  double momentum = 0.99;
};

/// An exponential moving average of parameters, in the variables opt/PATH/average. Statistics are not averaged. Make it
/// outside any step.
class WeightAverage {
 public:
  explicit WeightAverage(const Modules& modules, const WeightAverageOptions& options = {},
                         detail::DefiningLine line = {});

  /// Call it after each update of the parameters. A parameter's first call copies it.
  void update(Line line = {});
  /// Exchanges the parameters and their averages, so a second call restores both. One without an average stays.
  void swap_weights(Line line = {});
  /// Runs `function` with the averages in the parameters' places, and restores them even if it throws. A checkpoint
  /// that is saved meanwhile serves `load_weights`; `load_checkpoint` refuses it.
  void use(const std::function<void()>& function, Line line = {});

 private:
  WeightAverageOptions options_;
  detail::Slots* slots_;
};

}  // namespace lockstep
