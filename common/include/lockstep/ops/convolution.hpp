#pragma once

#include <cstdint>

#include "lockstep/ops/padding.hpp"
#include "lockstep/tensor.hpp"

// Images are [batch, height, width, channels]. A `bias` that is not defined is left out.
namespace lockstep {

enum class ConvolutionAlgorithm {
  /// May be Winograd's, whose rounding errors spread from each value to the results around it.
  fastest,
  /// Each result, and each gradient, is a plain sum of its own terms: it keeps signs and exact zeros.
  direct,
};

struct ConvolutionOptions {
  Size2 stride = 1;
  Padding padding = Padding::valid;
  Size2 dilation = 1;
  std::int64_t groups = 1;
  /// For `conv2d_transpose` only: rows and columns to add at the end, fewer than the stride.
  Size2 output_padding = 0;
  ConvolutionAlgorithm algorithm = ConvolutionAlgorithm::fastest;
};

/// `kernel` is [height, width, input channels / groups, output channels].
Tensor conv2d(const Tensor& x, const Tensor& kernel, const Tensor& bias = {}, const ConvolutionOptions& options = {},
              Line line = {});

/// The adjoint of `conv2d`. `kernel` is [height, width, output channels / groups, input channels]. With `same` padding
/// the result has size * stride rows and columns, otherwise (size - 1) * stride + window - padding + output_padding.
Tensor conv2d_transpose(const Tensor& x, const Tensor& kernel, const Tensor& bias = {},
                        const ConvolutionOptions& options = {}, Line line = {});

}  // namespace lockstep
