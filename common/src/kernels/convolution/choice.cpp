// Chooses the algorithm from the shape alone: no epilogue, thread count or instruction set may change a sum's bits.
#include "kernels/backend.hpp"
#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/tiles.hpp"
#include "kernels/matmul/blocked.hpp"
#include "kernels/matmul/finish.hpp"

namespace lockstep::detail::kernels {
namespace {

Addend addend_of(const Epilogue& epilogue) { return epilogue.bias ? Addend::row : Addend::none; }

/// Whether lanes across the groups beat a vector for each group. Spreading a value to its lane costs a whole step.
bool has_narrow_groups(const Correlation& correlation) {
  if (correlation.groups == 1) return false;
  const std::int64_t spreading = correlation.is_depthwise() ? 0 : line * area(correlation.step);
  return (spreading + correlation.tap_count) * correlation.group_filters() < line * correlation.tap_count;
}

/// One window, which is the whole input: a dense layer.
bool covers_input(const ConvolutionShape& shape) {
  return shape.groups == 1 && shape.output == 1 && shape.window == shape.input && shape.before == 0 &&
         shape.dilation == 1;
}

/// The rows, depth and columns of the forward pass, if it is best run as one product.
std::optional<MatmulShape> as_product(const ConvolutionShape& shape) {
  if (!covers_input(shape) && shape.precision == MatmulPrecision::f32) return std::nullopt;
  return MatmulShape{.rows = shape.batch * area(shape.output),
                     .depth = area(shape.window) * shape.input_channels,
                     .columns = shape.output_channels,
                     .precision = shape.precision};
}

/// Whether multiplying each source pixel by all taps at once wastes fewer lanes than padding the filters does.
bool is_thin(const Correlation& correlation) {
  const std::int64_t terms = correlation.tap_count * correlation.filters;
  const std::int64_t thin = area(correlation.step) * divide_up(terms, line) * (correlation.channels + 2) +
                            correlation.tap_count * divide_up(correlation.filters, 4);
  const std::int64_t direct = correlation.tap_count * correlation.channels + 4 * std::ssize(correlation.phases);
  return correlation.filters <= line / 2 && thin < direct;
}

/// How many neighbouring pixels of the result fill a vector together, if their windows overlap enough for that to pay.
std::int64_t pixels_per_vector(const ConvolutionShape& shape) {
  if (shape.dilation.width > 1 || shape.window.width < 2 * shape.stride.width) return 1;
  return largest_divisor(shape.output.width, line / shape.output_channels);
}

const Scheme* winograd_scheme(const ConvolutionShape& shape, const Correlation& correlation) {
  return shape.direct ? nullptr : choose_scheme(correlation);
}

Kernel correlate(const ConvolutionShape& shape, const Correlation& correlation, const Epilogue& epilogue) {
  if (has_narrow_groups(correlation)) return depthwise_correlation(correlation, epilogue);
  if (shape.groups > 1) return direct_correlation(correlation, epilogue);
  if (is_thin(correlation) && correlation.filters <= 4) return thin_correlation(correlation, epilogue);
  if (const Scheme* scheme = winograd_scheme(shape, correlation))
    return winograd_correlation(correlation, *scheme, epilogue);
  return is_thin(correlation) ? thin_correlation(correlation, epilogue) : direct_correlation(correlation, epilogue);
}

Kernel forward(const ConvolutionShape& shape, const Epilogue& epilogue) {
  if (auto other = other_convolution(shape, Direction::forward, epilogue)) return std::move(*other);
  const std::optional<MatmulShape> product = as_product(shape);
  if (!product) return correlate(shape, forward_correlation(shape), epilogue);
  return blocked_matmul(*product, addend_of(epilogue), epilogue.relu);
}

Kernel input_gradient(const ConvolutionShape& shape, const Epilogue& epilogue) {
  if (auto other = other_convolution(shape, Direction::input_gradient, epilogue)) return std::move(*other);
  const std::optional<MatmulShape> product = as_product(shape);
  if (!product) return correlate(shape, backward_correlation(shape), epilogue);
  MatmulShape dense = *product;
  std::swap(dense.depth, dense.columns);
  dense.transpose_right = true;
  return with_finish(blocked_matmul(dense, Addend::none, {}), addend_of(epilogue), epilogue.relu,
                     shape.batch * area(shape.input), shape.input_channels);
}

Kernel weight_gradient(const ConvolutionShape& shape) {
  if (auto other = other_convolution(shape, Direction::weight_gradient, {})) return std::move(*other);
  if (std::optional<MatmulShape> product = as_product(shape)) {
    std::swap(product->rows, product->depth);
    product->transpose_left = true;
    return matmul(*product, Addend::none);
  }
  const Correlation correlation = forward_correlation(shape);
  if (has_narrow_groups(correlation)) return depthwise_weight_gradient(correlation);
  if (shape.groups > 1) return direct_weight_gradient(correlation);
  // Seen from the input gradient, the input channels fill the vectors.
  if (shape.stride == 1 && shape.output_channels <= 4 && shape.input_channels > 2 * shape.output_channels) {
    return direct_weight_gradient(backward_correlation(shape));
  }
  if (const Scheme* scheme = winograd_scheme(shape, correlation)) return winograd_weight_gradient(correlation, *scheme);
  const std::int64_t pixels = pixels_per_vector(shape);
  return pixels > 1 ? widened_weight_gradient(shape, pixels) : direct_weight_gradient(correlation);
}

Kernel with_flops(Kernel kernel, const ConvolutionShape& shape) {
  kernel.flops = flops(shape);
  return kernel;
}

}  // namespace

Kernel convolution(const ConvolutionShape& shape, const Epilogue& epilogue) {
  return with_flops(forward(shape, epilogue), shape);
}

Kernel convolution_input_gradient(const ConvolutionShape& shape, const Epilogue& epilogue) {
  return with_flops(input_gradient(shape, epilogue), shape);
}

Kernel convolution_weight_gradient(const ConvolutionShape& shape) { return with_flops(weight_gradient(shape), shape); }

}  // namespace lockstep::detail::kernels

bool lockstep::detail::gains_from_bf16(const ConvolutionShape& shape) {
  constexpr std::int64_t least_width = 64;
  const bool is_pointwise =
      shape.groups == 1 && shape.window == 1 && shape.stride == 1 && shape.before == 0 && shape.output == shape.input;
  return (is_pointwise || kernels::covers_input(shape)) &&
         std::min(area(shape.window) * shape.input_channels, shape.output_channels) >= least_width;
}
