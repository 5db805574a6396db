#pragma once

#include <cstdint>

#include "lockstep/initializers.hpp"
#include "lockstep/layer.hpp"
#include "lockstep/ops/normalization.hpp"

// Channels are the last axis. Without `scale` there is no variable gamma, and without `center` no beta.
namespace lockstep {

struct BatchNormOptions {
  /// The share of the moving statistics that an update keeps. PyTorch's momentum is one minus this.
  double momentum = 0.99;
  double epsilon = 1e-3;
  StoredVariance stored_variance = StoredVariance::corrected;
  BatchStatistics statistics = BatchStatistics::synchronised;
  bool scale = true;
  bool center = true;
  Initializer gamma_initializer = initializers::ones();
  Initializer beta_initializer = initializers::zeros();
};

/// Normalizes each channel over all other axes. Every call in `Phase::train` updates the moving statistics once,
/// whether or not the layer is frozen.
class BatchNorm : public Layer<BatchNorm>, detail::BuiltIn {
 public:
  using Options = BatchNormOptions;
  explicit BatchNorm(Options options);

  Tensor forward(const Tensor& x, Phase phase);

  Variable gamma() const { return variable("gamma"); }
  Variable beta() const { return variable("beta"); }
  Variable moving_mean() const { return variable("moving_mean"); }
  Variable moving_variance() const { return variable("moving_variance"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable gamma_;
  Variable beta_;
  Variable moving_mean_;
  Variable moving_variance_;
};

struct LayerNormOptions {
  double epsilon = 1e-3;
  bool scale = true;
  bool center = true;
  Initializer gamma_initializer = initializers::ones();
  Initializer beta_initializer = initializers::zeros();
};

/// Normalizes over the last axis.
class LayerNorm : public Layer<LayerNorm>, detail::BuiltIn {
 public:
  using Options = LayerNormOptions;
  explicit LayerNorm(Options options);

  Tensor forward(const Tensor& x);

  Variable gamma() const { return variable("gamma"); }
  Variable beta() const { return variable("beta"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable gamma_;
  Variable beta_;
};

struct GroupNormOptions {
  /// As many as there are channels gives instance normalization.
  std::int64_t groups = 32;
  double epsilon = 1e-3;
  bool scale = true;
  bool center = true;
  Initializer gamma_initializer = initializers::ones();
  Initializer beta_initializer = initializers::zeros();
};

/// Normalizes each example over all positions and a group of neighbouring channels.
class GroupNorm : public Layer<GroupNorm>, detail::BuiltIn {
 public:
  using Options = GroupNormOptions;
  explicit GroupNorm(Options options);

  Tensor forward(const Tensor& x);

  Variable gamma() const { return variable("gamma"); }
  Variable beta() const { return variable("beta"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable gamma_;
  Variable beta_;
};

struct RMSNormOptions {
  double epsilon = 1e-6;
  Initializer gamma_initializer = initializers::ones();
};

/// Divides by the root mean square over the last axis, and multiplies by "gamma".
class RMSNorm : public Layer<RMSNorm>, detail::BuiltIn {
 public:
  using Options = RMSNormOptions;
  explicit RMSNorm(Options options);

  Tensor forward(const Tensor& x);
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
};

}  // namespace lockstep
