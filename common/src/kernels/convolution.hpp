#pragma once

#include <cstdint>

#include "kernels/relu.hpp"
#include "lockstep/detail/kernel.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail {

/// A cross-correlation of x [batch, input.height, input.width, input_channels] with weights [window.height,
/// window.width, input_channels / groups, output_channels], to y [batch, output.height, output.width, output_channels].
/// Output row r reads input rows r * stride - before + k * dilation; rows outside the input are zero, and input rows
/// past the last window are unused. No extent is 0.
struct ConvolutionShape {
  std::int64_t batch = 1;
  Size2 input;
  Size2 output;
  Size2 window;
  std::int64_t input_channels = 1;
  std::int64_t output_channels = 1;
  Size2 stride = 1;
  Size2 dilation = 1;
  Size2 before = 0;
  std::int64_t groups = 1;
  /// Whether each result must be a plain sum of its own terms, which rules out Winograd's algorithm.
  bool direct = false;
  /// bf16 only where `gains_from_bf16`.
  MatmulPrecision precision = MatmulPrecision::f32;
};

/// Whether it is a plain product of some width. The others save more by their own algorithms, on CPUs without bf16
/// instructions, and the choice must be the same on all.
bool gains_from_bf16(const ConvolutionShape& shape);

/// What follows the sum, in this order. A bias is a third input, with one value per channel of the result.
struct Epilogue {
  bool bias = false;
  FusedRelu relu;
};

namespace kernels {

/// (x, weights[, bias]) -> y
Kernel convolution(const ConvolutionShape& shape, const Epilogue& epilogue);
/// (dy, weights[, bias]) -> dx. This is also the transposed convolution.
Kernel convolution_input_gradient(const ConvolutionShape& shape, const Epilogue& epilogue);
/// (x, dy) -> dweights
Kernel convolution_weight_gradient(const ConvolutionShape& shape);

}  // namespace kernels

namespace reference {

Kernel convolution(const ConvolutionShape& shape, bool bias);
Kernel convolution_input_gradient(const ConvolutionShape& shape, bool bias);
Kernel convolution_weight_gradient(const ConvolutionShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
