#include <cmath>
#include <numbers>

#include "ops/support.hpp"

namespace lockstep {

using detail::CalledFrom;
using detail::text;

namespace {

void require_float_operand(std::string_view op, const Tensor& x) {
  if (!is_floating(x.dtype())) detail::fail(op, text("needs f32 or f64, not ", x.type(), "; convert it with `cast`"));
}

}  // namespace

Tensor logsumexp(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  const CalledFrom caller(line);
  require_float_operand("logsumexp", x);
  if (x.count() == 0) return log(sum(x, axes, keep));
  const Tensor largest = max(stop_gradient(x), axes, KeepAxes::yes);
  // Lines without a finite largest value stay out of the sum, where their gradients would be NaN.
  const Tensor finite = is_finite(largest);
  const Tensor total = sum(exp(where(finite, x - largest, 0)), axes, keep);
  return log(total) + reshape(largest, total.shape());
}

Tensor gelu_tanh(const Tensor& x, Line line) {
  const CalledFrom caller(line);
  require_float_operand("gelu_tanh", x);
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits for negative x. Beyond the clip it is 0 or 1 even in f64.
  constexpr double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor near = clip(x, -25, 25);
  return where(x < -25, 0, x) * sigmoid(near * (factor + factor * 0.044715 * square(near)));
}

Tensor rms_norm(const Tensor& x, const Tensor& gamma, double epsilon, Line line) {
  const CalledFrom caller(line);
  require_float_operand("rms_norm", x);
  if (x.rank() == 0 || gamma.shape() != Shape{x.dim(-1)}) {
    detail::fail("rms_norm", text("the input ", x.shape(), " needs a gamma of its last extent, not ", gamma.shape()));
  }
  // `norm2` neither overflows nor underflows, and a second one adds epsilon as safely.
  const Tensor root = norm2(x, -1, KeepAxes::yes) / std::sqrt(static_cast<double>(x.dim(-1)));
  const Tensor floor = full(root.shape(), std::sqrt(epsilon), x.dtype());
  return x / norm2(concat({root, floor}, -1), -1, KeepAxes::yes) * gamma;
}

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RotaryOptions& options, Line line) {
  const CalledFrom caller(line);
  require_float_operand("rotary_embedding", x);
  if (x.rank() <= positions.rank() || x.dim(-1) % 2 != 0 || !(options.base > 0)) {
    detail::fail("rotary_embedding",
                 text("needs an even last axis, positions with fewer axes and a base above 0, but has ", x.shape(),
                      ", ", positions.shape(), " and ", options.base));
  }
  const std::int64_t pairs = x.dim(-1) / 2;
  // In f64, since an angle of thousands has few digits left for its sine. A graph works this out once for all layers.
  const Tensor rates = pow(options.base, (1 - cumsum(ones({pairs}, DType::f64), 0)) / pairs);
  const Tensor angles = expand_dims(cast(positions, DType::f64), -1) * rates;
  const Tensor cosine = cast(cos(angles), x.dtype());
  const Tensor sine = cast(sin(angles), x.dtype());
  const Tensors parts = options.interleaved
                            ? unstack(reshape(x, detail::splice(x.shape(), x.rank() - 1, {pairs, 2})), -1)
                            : split(x, 2, -1);
  const Tensor kept_first = parts[0] * cosine;
  const Tensor first = kept_first - parts[1] * sine;
  const Tensor kept_second = parts[1] * cosine;
  const Tensor second = kept_second + parts[0] * sine;
  if (first.shape() != parts[0].shape()) {
    detail::fail("rotary_embedding", text("the positions ", positions.shape(), " do not broadcast to ", x.shape()));
  }
  return options.interleaved ? reshape(stack({first, second}, -1), x.shape()) : concat({first, second}, -1);
}

}  // namespace lockstep
