#pragma once

#include <cstdint>

#include "lockstep/detail/wrapping.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/layer.hpp"
#include "lockstep/ops/convolution.hpp"
#include "lockstep/ops/padding.hpp"

namespace lockstep {

struct Conv2DOptions {
  std::int64_t filters = 0;
  Size2 kernel = 0;
  Size2 stride = 1;
  Padding padding = Padding::valid;
  Size2 dilation = 1;
  std::int64_t groups = 1;
  bool use_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer bias_initializer = initializers::zeros();
  ConvolutionAlgorithm algorithm = ConvolutionAlgorithm::fastest;
};

/// On [batch, height, width, channels], with a kernel of [height, width, channels / groups, filters].
class Conv2D : public Layer<Conv2D>, detail::BuiltIn {
 public:
  using Options = Conv2DOptions;
  explicit Conv2D(Options options);

  Tensor forward(const Tensor& x, const detail::KernelMap& map = {});

  Variable kernel() const { return variable("kernel"); }
  Variable bias() const { return variable("bias"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable kernel_;
  Variable bias_;
};

struct Conv2DTransposeOptions {
  std::int64_t filters = 0;
  Size2 kernel = 0;
  Size2 stride = 1;
  Padding padding = Padding::valid;
  Size2 dilation = 1;
  std::int64_t groups = 1;
  Size2 output_padding = 0;
  bool use_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer bias_initializer = initializers::zeros();
  ConvolutionAlgorithm algorithm = ConvolutionAlgorithm::fastest;
};

/// `conv2d_transpose`, with a kernel of [height, width, filters / groups, channels].
class Conv2DTranspose : public Layer<Conv2DTranspose>, detail::BuiltIn {
 public:
  using Options = Conv2DTransposeOptions;
  explicit Conv2DTranspose(Options options);

  Tensor forward(const Tensor& x);

  Variable kernel() const { return variable("kernel"); }
  Variable bias() const { return variable("bias"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable kernel_;
  Variable bias_;
};

struct Conv1DOptions {
  std::int64_t filters = 0;
  std::int64_t kernel = 0;
  std::int64_t stride = 1;
  /// `Padding(before, after)` gives amounts; (kernel - 1) * dilation before and none after is causal.
  Padding padding = Padding::valid;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool use_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer bias_initializer = initializers::zeros();
  ConvolutionAlgorithm algorithm = ConvolutionAlgorithm::fastest;
};

/// On [batch, length, channels], with a kernel of [length, channels / groups, filters].
class Conv1D : public Layer<Conv1D>, detail::BuiltIn {
 public:
  using Options = Conv1DOptions;
  explicit Conv1D(Options options);

  Tensor forward(const Tensor& x, const detail::KernelMap& map = {});

  Variable kernel() const { return variable("kernel"); }
  Variable bias() const { return variable("bias"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable kernel_;
  Variable bias_;
};

}  // namespace lockstep
