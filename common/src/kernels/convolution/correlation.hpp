#pragma once

#include <cstdint>
#include <vector>

#include "kernels/convolution/shape.hpp"
#include "kernels/matmul/microkernels.hpp"

namespace lockstep::detail::kernels {

/// One position of a window: where it reads, and which matrix of the weights it multiplies by.
struct Tap {
  Size2 offset;
  std::int64_t index;
};

/// The result pixels `origin + position * spacing`, for positions below `extent`. Each is the sum over the taps of
/// source pixel `position * step + offset` times the tap's matrix. The taps are row-major, by rising offset.
struct Phase {
  Size2 origin;
  Size2 extent;
  Size2 window;
  std::vector<Tap> taps;
};

/// The form that a convolution shares with its input gradient. The former is one phase that steps through
/// its source. The latter has a phase for each remainder of the stride, with the taps that reach it, and so multiplies
/// no inserted zeros.
struct Correlation {
  std::int64_t batch;
  Size2 source;
  std::int64_t channels;
  Size2 result;
  std::int64_t filters;
  Size2 step;
  Size2 spacing;
  /// Whether a tap's matrix is stored as [filters, channels].
  bool transposed;
  std::int64_t tap_count;
  std::vector<Phase> phases;
  double flops;
  /// A filter sums over the channels of its own group only.
  std::int64_t groups;

  std::int64_t group_channels() const { return channels / groups; }
  std::int64_t group_filters() const { return filters / groups; }
  bool is_depthwise() const { return groups == channels && groups == filters; }
  std::int64_t weight_count() const { return tap_count * group_channels() * filters; }
  std::int64_t positions() const { return batch * area(extent()); }

  /// Of the first phase, which is the largest.
  Size2 extent() const { return phases.front().extent; }
  /// The indices of the taps of all phases.
  std::vector<std::int64_t> tap_order() const;
  /// The [channels, filters] matrix of a tap and a group.
  Strided matrix(const float* weights, std::int64_t tap, std::int64_t group = 0) const {
    const std::int64_t stride = transposed ? channels : filters;
    return {weights + tap * group_channels() * filters + group * (stride / groups), stride, transposed};
  }
};

Correlation forward_correlation(const ConvolutionShape& shape);
Correlation backward_correlation(const ConvolutionShape& shape);

inline Finish finish_of(const Epilogue& epilogue, const Operands& operands) {
  return {epilogue.bias ? operands.input(2) : nullptr, epilogue.relu};
}

}  // namespace lockstep::detail::kernels
