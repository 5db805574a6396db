#include "kernels/convolution/correlation.hpp"

#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {
namespace {

using Axis = std::int64_t Size2::*;

struct AxisTap {
  std::int64_t offset;
  std::int64_t index;
};

std::vector<AxisTap> forward_taps(const ConvolutionShape& shape, Axis axis) {
  std::vector<AxisTap> taps(shape.window.*axis);
  for (std::int64_t index = 0; index < shape.window.*axis; ++index) {
    taps[index] = {index * shape.dilation.*axis - shape.before.*axis, index};
  }
  return taps;
}

std::vector<AxisTap> backward_taps(const ConvolutionShape& shape, Axis axis, std::int64_t origin) {
  std::vector<AxisTap> taps;
  for (std::int64_t index = shape.window.*axis - 1; index >= 0; --index) {
    const std::int64_t distance = origin + shape.before.*axis - index * shape.dilation.*axis;
    if (distance % shape.stride.*axis == 0) taps.push_back({distance / shape.stride.*axis, index});
  }
  return taps;
}

Phase make_phase(const ConvolutionShape& shape, Size2 origin, Size2 extent, const std::vector<AxisTap>& rows,
                 const std::vector<AxisTap>& columns) {
  Phase phase{.origin = origin, .extent = extent, .window = {std::ssize(rows), std::ssize(columns)}};
  for (const AxisTap& row : rows) {
    for (const AxisTap& column : columns) {
      phase.taps.push_back({{row.offset, column.offset}, row.index * shape.window.width + column.index});
    }
  }
  return phase;
}

}  // namespace

std::vector<std::int64_t> Correlation::tap_order() const {
  std::vector<std::int64_t> order;
  for (const Phase& phase : phases) {
    for (const Tap& tap : phase.taps) order.push_back(tap.index);
  }
  return order;
}

Correlation forward_correlation(const ConvolutionShape& shape) {
  return {.batch = shape.batch,
          .source = shape.input,
          .channels = shape.input_channels,
          .result = shape.output,
          .filters = shape.output_channels,
          .step = shape.stride,
          .spacing = 1,
          .transposed = false,
          .tap_count = area(shape.window),
          .phases = {make_phase(shape, 0, shape.output, forward_taps(shape, &Size2::height),
                                forward_taps(shape, &Size2::width))},
          .flops = flops(shape),
          .groups = shape.groups};
}

Correlation backward_correlation(const ConvolutionShape& shape) {
  std::vector<Phase> phases;
  for (std::int64_t row = 0; row < std::min(shape.stride.height, shape.input.height); ++row) {
    for (std::int64_t column = 0; column < std::min(shape.stride.width, shape.input.width); ++column) {
      const Size2 extent{divide_up(shape.input.height - row, shape.stride.height),
                         divide_up(shape.input.width - column, shape.stride.width)};
      phases.push_back(make_phase(shape, {row, column}, extent, backward_taps(shape, &Size2::height, row),
                                  backward_taps(shape, &Size2::width, column)));
    }
  }
  return {.batch = shape.batch,
          .source = shape.output,
          .channels = shape.output_channels,
          .result = shape.input,
          .filters = shape.input_channels,
          .step = 1,
          .spacing = shape.stride,
          .transposed = true,
          .tap_count = area(shape.window),
          .phases = std::move(phases),
          .flops = flops(shape),
          .groups = shape.groups};
}

}  // namespace lockstep::detail::kernels
