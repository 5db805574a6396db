#pragma once

#include "lockstep/ops/reductions.hpp"
#include "lockstep/tensor.hpp"

// What transformers need besides attention. All are made of other ops, which a graph fuses.
namespace lockstep {

/// log(sum(exp(x))) without overflow. Where all values are minus infinity so is the result, and their gradients are 0.
Tensor logsumexp(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
template <std::integral Axis>
Tensor logsumexp(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return logsumexp(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}

/// The approximation of `gelu` with tanh, as in GPT-2.
Tensor gelu_tanh(const Tensor& x, Line line = {});

/// x / sqrt(mean(x * x) + epsilon) * gamma, over the last axis.
Tensor rms_norm(const Tensor& x, const Tensor& gamma, double epsilon, Line line = {});

struct RotaryOptions {
  /// Pair i of n turns by position * base ^ (-i / n).
  double base = 10'000;
  /// Whether pairs are neighbours, as in GPT-J. Otherwise they are one value of each half, as in Hugging Face's Llama.
  bool interleaved = false;
};

/// Rotary position embedding of the last axis, whose extent is even. `positions` broadcast to the other axes: [length]
/// serves [batch, heads, length, size].
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RotaryOptions& options = {}, Line line = {});

}  // namespace lockstep
