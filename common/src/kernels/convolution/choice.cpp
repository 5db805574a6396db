// Chooses the algorithm, from the shape alone: an epilogue must not change the bits of the sum.
#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/tiles.hpp"
#include "kernels/matmul/blocked.hpp"
#include "kernels/onednn/adapter.hpp"

namespace lockstep::detail::kernels {
namespace {

/// Adds a pass over the result, for a kernel that cannot finish its own sums.
Kernel with_epilogue(Kernel kernel, const Epilogue& epilogue, std::int64_t pixels, std::int64_t channels) {
  if (!epilogue.bias && !epilogue.relu) return kernel;
  const int workers = workers_for(pixels * channels, 1 << 15);
  kernel.run = [=, &code = microkernels(), sum = std::move(kernel.run)](const Operands& operands) {
    sum(operands);
    parallel_ranges(workers, pixels, [&](std::int64_t first, std::int64_t end, int) {
      for (float* pixel = operands.output(0) + first * channels; first < end; ++first, pixel += channels) {
        code.finish_row(pixel, nullptr, finish_of(epilogue, operands), channels, pixel);
      }
    });
  };
  return kernel;
}

Kernel matmul_with_epilogue(const MatmulShape& shape, const Epilogue& epilogue) {
  return blocked_matmul(shape, epilogue.bias ? Addend::row : Addend::none, epilogue.relu);
}

bool is_depthwise(const ConvolutionShape& shape) {
  return shape.groups > 1 && shape.groups == shape.input_channels && shape.groups == shape.output_channels;
}

/// One window, which is the whole input: a dense layer.
bool covers_input(const ConvolutionShape& shape) {
  return shape.output == 1 && shape.window == shape.input && shape.before == 0 && shape.dilation == 1;
}

/// Whether multiplying each source pixel by all taps at once wastes fewer lanes than padding the filters does.
bool is_thin(const Correlation& correlation) {
  const std::int64_t lanes = std::max<std::int64_t>(microkernels().lanes, 4);
  const std::int64_t terms = correlation.tap_count * correlation.filters;
  const std::int64_t thin = area(correlation.step) * divide_up(terms, lanes) * (correlation.channels + 2) +
                            correlation.tap_count * divide_up(correlation.filters, 4);
  const std::int64_t direct = correlation.tap_count * correlation.channels + 4 * std::ssize(correlation.phases);
  return correlation.filters <= lanes / 2 && thin < direct;
}

/// How many neighbouring pixels of the result fill a vector together, if their windows overlap enough for that to pay.
std::int64_t pixels_per_vector(const ConvolutionShape& shape) {
  if (shape.dilation.width > 1 || shape.window.width < 2 * shape.stride.width) return 1;
  return largest_divisor(shape.output.width, line / shape.output_channels);
}

Kernel correlate(const Correlation& correlation, const Epilogue& epilogue) {
  if (is_thin(correlation) && correlation.filters <= 4) return thin_correlation(correlation, epilogue);
  if (const Scheme* scheme = choose_scheme(correlation)) return winograd_correlation(correlation, *scheme, epilogue);
  return is_thin(correlation) ? thin_correlation(correlation, epilogue) : direct_correlation(correlation, epilogue);
}

Kernel forward(const ConvolutionShape& shape, const Epilogue& epilogue) {
  if (shape.groups > 1) {
    return with_epilogue(onednn::convolution(shape, Direction::forward), epilogue, shape.batch * area(shape.output),
                         shape.output_channels);
  }
  if (covers_input(shape)) {
    return matmul_with_epilogue(
        {.rows = shape.batch, .depth = area(shape.input) * shape.input_channels, .columns = shape.output_channels},
        epilogue);
  }
  return correlate(forward_correlation(shape), epilogue);
}

Kernel input_gradient(const ConvolutionShape& shape, const Epilogue& epilogue) {
  const std::int64_t pixels = shape.batch * area(shape.input);
  if (shape.groups > 1) {
    return with_epilogue(onednn::convolution(shape, Direction::input_gradient), epilogue, pixels, shape.input_channels);
  }
  if (covers_input(shape)) {
    const MatmulShape product{.rows = shape.batch,
                              .depth = shape.output_channels,
                              .columns = area(shape.input) * shape.input_channels,
                              .transpose_right = true};
    return with_epilogue(blocked_matmul(product, Addend::none, {}), epilogue, pixels, shape.input_channels);
  }
  return correlate(backward_correlation(shape), epilogue);
}

Kernel weight_gradient(const ConvolutionShape& shape) {
  // oneDNN has a fast depthwise weight gradient for small windows only.
  if (is_depthwise(shape) && (shape.stride == 1 || area(shape.window) > 9)) {
    return depthwise_weight_gradient(forward_correlation(shape));
  }
  if (shape.groups > 1) return onednn::convolution(shape, Direction::weight_gradient);
  if (covers_input(shape)) {
    return matmul({.rows = area(shape.input) * shape.input_channels,
                   .depth = shape.batch,
                   .columns = shape.output_channels,
                   .transpose_left = true},
                  Addend::none);
  }
  // Seen from the input gradient, the input channels fill the vectors.
  if (shape.stride == 1 && shape.output_channels <= 4 && shape.input_channels > 2 * shape.output_channels) {
    return direct_weight_gradient(backward_correlation(shape));
  }
  const Correlation correlation = forward_correlation(shape);
  const Scheme* scheme = choose_scheme(correlation);
  if (scheme != nullptr) return winograd_weight_gradient(correlation, *scheme);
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
