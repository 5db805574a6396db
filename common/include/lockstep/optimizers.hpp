#pragma once

#include "lockstep/optimizer.hpp"

// `l2_penalty` times the weight is added to its gradient, which is PyTorch's `weight_decay` everywhere but in AdamW.
// `unreached` decides about a parameter that the loss does not depend on.
namespace lockstep {

struct SGDOptions {
  double learning_rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  double l2_penalty = 0;
  Schedule schedule = {};
  Unreached unreached = Unreached::error;
};

/// As in PyTorch, the slot "momentum" sums gradients, and the rate multiplies that sum.
class SGD : public Optimizer {
 public:
  explicit SGD(const Modules& modules, const SGDOptions& options = {}, detail::DefiningLine line = {});

 private:
  void update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) override;

  SGDOptions options_;
};

/// Whether Adam adds epsilon to the root of the second moment after or before it corrects that moment's bias.
enum class AdamEpsilon {
  after_correction,   ///< as in the paper and PyTorch
  before_correction,  ///< as in TensorFlow and Keras
};

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  AdamEpsilon epsilon_place = AdamEpsilon::after_correction;
  double l2_penalty = 0;
  Schedule schedule = {};
  Unreached unreached = Unreached::error;
};

/// Slots "m", "v" and "step".
class Adam : public Optimizer {
 public:
  explicit Adam(const Modules& modules, const AdamOptions& options = {}, detail::DefiningLine line = {});

 protected:
  Adam(const Modules& modules, const AdamOptions& options, std::optional<double> weight_decay, Line line);

 private:
  void update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) override;

  AdamOptions options_;
  /// Only AdamW has one.
  std::optional<double> weight_decay_;
};

struct AdamWOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  AdamEpsilon epsilon_place = AdamEpsilon::after_correction;
  /// Each update first multiplies the weight by 1 - rate * weight_decay.
  double weight_decay = 0.004;
  Schedule schedule = {};
  Unreached unreached = Unreached::error;
};

class AdamW : public Adam {
 public:
  explicit AdamW(const Modules& modules, const AdamWOptions& options = {}, detail::DefiningLine line = {});
};

enum class RMSpropEpsilon {
  inside_root,   ///< as in Keras
  outside_root,  ///< as in PyTorch
};

struct RMSpropOptions {
  double learning_rate = 1e-3;
  /// The share of the mean square that an update keeps.
  double rho = 0.9;
  double momentum = 0;
  double epsilon = 1e-7;
  RMSpropEpsilon epsilon_place = RMSpropEpsilon::inside_root;
  double l2_penalty = 0;
  Schedule schedule = {};
  Unreached unreached = Unreached::error;
};

/// Slots "square" and, with momentum, "momentum".
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const Modules& modules, const RMSpropOptions& options = {}, detail::DefiningLine line = {});

 private:
  void update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) override;

  RMSpropOptions options_;
};

}  // namespace lockstep
