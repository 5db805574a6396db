#pragma once

#include <cstdint>

#include "kernels/relu.hpp"
#include "lockstep/detail/kernel.hpp"

namespace lockstep::detail {

/// x is [rows, channels], neither 0. Variances are biased (divided by the count), and stay accurate when the mean is
/// thousands of times the spread.
struct NormalizationShape {
  std::int64_t rows = 1;
  std::int64_t channels = 1;
  double epsilon = 0;
  /// Whether a batch norm's statistics cover the rows of all ranks. It then has their count as a fourth output, the
  /// gradients of gamma and beta stay this rank's own, and the second gradient needs the same v on all ranks.
  bool across_ranks = false;
};

/// Of a `clip` that a kernel applies on the way, with exactly the bits of a separate one.
struct Bounds {
  float low;
  float high;
};

/// Activations around a batch norm, for its gradients.
struct Gates {
  /// One follows it: dy first passes `relu_gradient`, on the ReLU's output computed anew from x. Adds beta as a last
  /// input.
  FusedRelu after;
  /// One made x: dx finally passes `relu_gradient` on x.
  FusedRelu before;
  /// In place of `after`, and likewise with beta.
  std::optional<Bounds> clip;
};

namespace kernels {

/// (x, gamma, beta) -> (y, mean, variance), with statistics over the rows.
Kernel batch_norm(const NormalizationShape& shape, FusedRelu relu, std::optional<Bounds> clip = {});
/// (x, gamma, beta, mean, variance) -> y, with given statistics.
Kernel normalize(const NormalizationShape& shape, FusedRelu relu);
/// (dy, x, gamma, mean, variance[, beta]) -> (dx, dgamma, dbeta), where mean and variance are those of x.
Kernel batch_norm_gradient(const NormalizationShape& shape, const Gates& gates);
/// The gradient of `batch_norm_gradient`, mean and variance counting as functions of x. With u, v, w the gradients of
/// its three results: (u, v, w, dy, x, gamma, mean, variance[, beta]) -> gradients of (dy, x, gamma). With `after`,
/// dy passes the gate on the way in and its gradient passes the same gate on the way out.
Kernel batch_norm_second_gradient(const NormalizationShape& shape, FusedRelu after);

/// (x, gamma, beta) -> y, with statistics over the channels of each row.
Kernel layer_norm(const NormalizationShape& shape);
/// (dy, x, gamma) -> (dx, dgamma, dbeta)
Kernel layer_norm_gradient(const NormalizationShape& shape);

}  // namespace kernels

namespace reference {

Kernel batch_norm(const NormalizationShape& shape);
Kernel normalize(const NormalizationShape& shape);
Kernel batch_norm_gradient(const NormalizationShape& shape);
Kernel batch_norm_second_gradient(const NormalizationShape& shape);
Kernel layer_norm(const NormalizationShape& shape);
Kernel layer_norm_gradient(const NormalizationShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
