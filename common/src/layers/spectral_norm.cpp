#include "lockstep/layers/spectral_norm.hpp"

#include <cmath>

#include "layers/checks.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

/// Before the first call, so that even a layer that was never trained has a fair estimate.
constexpr std::int64_t first_iterations = 15;

/// Row vectors: `u` has one value per column of the kernel's matrix, and `v` one per row.
struct SingularVectors {
  Tensor u;
  Tensor v;
};

Tensor as_matrix(const Tensor& kernel) {
  return reshape(kernel, {leading_axes(kernel.shape()).count(), kernel.dim(-1)});
}

Tensor as_row(const Tensor& x) { return reshape(x, {1, x.count()}); }

/// A kernel of zeros has no singular vectors. Those from before then stay, since zeros would stay zeros for good.
SingularVectors iterate(const Tensor& matrix, SingularVectors vectors, std::int64_t iterations, double epsilon) {
  const auto unit = [&](const Tensor& x, const Tensor& before) {
    const Tensor norm = norm2(x);
    return where(norm <= epsilon, before, x / maximum(norm, epsilon));
  };
  for (std::int64_t i = 0; i < iterations; ++i) {
    vectors.u = unit(matmul(vectors.v, matrix), vectors.u);
    vectors.v = unit(matmul(vectors.u, matrix, {.transpose_right = true}), vectors.v);
  }
  return vectors;
}

}  // namespace

PowerIteration::PowerIteration(Module& owner, std::int64_t iterations, double epsilon)
    : owner_(owner), iterations_(iterations), epsilon_(epsilon) {
  const OptionCheck check("spectral_norm", owner);
  check.at_least_one("iterations", iterations);
  check.positive("epsilon", epsilon);
}

Tensor PowerIteration::normalized(const Variable& kernel, Phase phase) {
  if (!u_.defined()) {
    const auto advance = [&](const Tensor& v, std::int64_t iterations) {
      const Tensor matrix = as_matrix(cast(kernel.value(), DType::f32));
      const Tensor even = full({1, matrix.dim(1)}, 1 / std::sqrt(static_cast<double>(matrix.dim(1))), DType::f32);
      const Tensor start = as_row(cast(v, DType::f32));
      return iterate(matrix, {even, start / norm2(start)}, iterations, epsilon_);
    };
    v_ = owner_.statistic("v", leading_axes(kernel.shape()), [&](const Shape& shape, Sampler& sampler) {
      return reshape(advance(sampler.normal(shape), first_iterations).v, shape);
    });
    u_ = owner_.statistic(
        "u", {kernel.shape()[kernel.shape().rank() - 1]},
        [&](const Shape& shape, Sampler& /*sampler*/) { return reshape(advance(v_.value(), 1).u, shape); });
  }

  // A product with one vector gains nothing from bf16.
  const UseMatmulPrecision exact(MatmulPrecision::f32);
  const Tensor weights = kernel.value();
  const Tensor matrix = as_matrix(weights);
  SingularVectors vectors{as_row(u_.value()), as_row(v_.value())};
  if (phase != Phase::eval) vectors = iterate(stop_gradient(matrix), vectors, iterations_, epsilon_);
  if (phase == Phase::train) {
    u_.assign(reshape(vectors.u, u_.shape()));
    v_.assign(reshape(vectors.v, v_.shape()));
  }
  const Tensor largest = sum(matmul(vectors.v, matrix) * vectors.u);
  // Dividing by epsilon instead would blow up the first gradient of a kernel that starts at zero.
  return weights / where(abs(largest) <= epsilon_, 1, largest);
}

}  // namespace lockstep::detail
