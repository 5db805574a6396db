#include <algorithm>

#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

template <Reduction reduction>
struct Reduce {
  static constexpr bool sums = reduction == Reduction::sum;
  static constexpr bool is_norm = reduction == Reduction::norm;
  static constexpr std::string_view name = std::array{"sum", "max", "min", "norm2"}[static_cast<int>(reduction)];
  /// Counted from the front, rising.
  Axes axes;
  bool keep_axes;

  void attributes(AttributeVisitor& visit) {
    visit("axes", axes);
    visit("keep_axes", keep_axes);
  }
  Numerics numerics() const {
    if (!sums && !is_norm) return exact_op.with(Kink::anywhere);
    // A norm's one kink is where all its values are exactly zero.
    return inexact_op.with(Terms::per_result).with(is_norm ? Kink::settled : Kink::none);
  }
  Traits traits() const { return {.keeps_inputs = sums ? 0U : 1U, .keeps_outputs = sums ? 0U : 1U}; }

  Shape reduced(const Shape& shape, bool keep) const {
    Shape result;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool listed = std::ranges::find(axes, axis) != axes.end();
      if (!listed || keep) result.push_back(listed ? 1 : shape[axis]);
    }
    return result;
  }

  Types infer(TypeSpan inputs) const {
    const Type& x = inputs[0];
    require(x.dtype != DType::boolean, "needs numbers, not ", x, "; convert it with `cast`");
    if (is_norm) require_floats(inputs);
    for (const std::int64_t axis : axes) {
      require(axis < x.shape.rank(), "shape ", x.shape, " has no axis ", axis);
      require(sums || is_norm || x.shape[static_cast<int>(axis)] > 0, "axis ", axis, " of ", x.shape, " is empty");
    }
    return {{x.dtype, reduced(x.shape, keep_axes)}};
  }

  Tensors gradient(const Backward& backward) const {
    const Tensor& x = backward.inputs[0];
    const Shape kept = reduced(x.shape(), true);
    const Tensor gradient = reshape(backward.gradient(), kept);
    if (sums) return {broadcast_to(gradient, x.shape())};
    if (is_norm) {
      // Nothing is divided by a norm of zero, so every order of its gradient is zero.
      const Tensor norm = reshape(backward.outputs[0], kept);
      const Tensor zero = equal(norm, 0);
      const Tensor direction = x / where(zero, 1, norm);
      return {direction * where(zero, 0, gradient)};
    }
    const Tensor winners = cast(equal(x, reshape(backward.outputs[0], kept)), x.dtype());
    return {winners * (gradient / sum(winners, axes, KeepAxes::yes))};
  }

  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    if (any_empty(inputs)) return zeros_kernel(outputs);
    const Shape kept = reduced(inputs[0].shape, true);
    return is_fast(inputs) ? kernels::reduce(reduction, inputs[0].shape, kept)
                           : reference::reduce(reduction, inputs[0], kept);
  }
};

struct Argmax {
  static constexpr std::string_view name = "argmax";
  std::int64_t axis;

  void attributes(AttributeVisitor& visit) { visit("axis", axis); }
  Numerics numerics() const { return exact_op.with(Kink::anywhere); }
  Types infer(TypeSpan inputs) const {
    const Type& x = inputs[0];
    require(x.dtype != DType::boolean, "needs numbers, not ", x, "; convert it with `cast`");
    require(x.shape[static_cast<int>(axis)] > 0, "axis ", axis, " of ", x.shape, " is empty");
    return {{DType::i64, splice(x.shape, static_cast<int>(axis), {})}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return reference::argmax(inputs[0].dtype, split_at(inputs[0].shape, static_cast<int>(axis)));
  }
};

Axes resolve_axes(std::string_view op, const Axes& axes, const Shape& shape) {
  std::array<bool, Shape::max_rank> listed{};
  for (const std::int64_t axis : axes) {
    bool& seen =
        listed[resolve_axis(op, static_cast<int>(std::clamp<std::int64_t>(axis, INT32_MIN, INT32_MAX)), shape)];
    if (std::exchange(seen, true)) fail(op, text("the axes ", axes, " name one axis twice"));
  }
  Axes rising;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (listed[axis]) rising.push_back(axis);
  }
  return rising;
}

template <Reduction reduction>
Tensor reduce(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  const CalledFrom caller({line, Reduce<reduction>::name});
  if (axes.rank() == 0) return reduction == Reduction::norm ? abs(x) : x;
  return bind(Reduce<reduction>{resolve_axes(Reduce<reduction>::name, axes, x.shape()), keep == KeepAxes::yes}, {x});
}

Axes all_axes(const Tensor& x) { return first_axes(x.rank()); }

}  // namespace
}  // namespace detail

using detail::all_axes;
using detail::CalledFrom;
using detail::Reduction;

Tensor sum(const Tensor& x, Line line) { return sum(x, all_axes(x), KeepAxes::no, line); }
Tensor mean(const Tensor& x, Line line) { return mean(x, all_axes(x), KeepAxes::no, line); }
Tensor max(const Tensor& x, Line line) { return max(x, all_axes(x), KeepAxes::no, line); }
Tensor min(const Tensor& x, Line line) { return min(x, all_axes(x), KeepAxes::no, line); }
Tensor variance(const Tensor& x, Line line) { return variance(x, all_axes(x), KeepAxes::no, line); }
Tensor norm2(const Tensor& x, Line line) { return norm2(x, all_axes(x), KeepAxes::no, line); }

Tensor sum(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  return detail::reduce<Reduction::sum>(x, axes, keep, line);
}

Tensor max(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  return detail::reduce<Reduction::max>(x, axes, keep, line);
}

Tensor min(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  return detail::reduce<Reduction::min>(x, axes, keep, line);
}

Tensor mean(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  const CalledFrom caller(line);
  if (!is_floating(x.dtype())) {
    detail::fail_as_called("mean", detail::text("needs f32 or f64, not ", x.type(), "; convert it with `cast`"));
  }
  std::int64_t count = 1;
  for (const std::int64_t axis : detail::resolve_axes("mean", axes, x.shape())) count *= x.dim(static_cast<int>(axis));
  return sum(x, axes, keep) / count;
}

Tensor variance(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  const CalledFrom caller(line);
  return mean(square(detail::centered(x, [&](const Tensor& values) { return mean(values, axes, KeepAxes::yes); })),
              axes, keep);
}

Tensor norm2(const Tensor& x, const Axes& axes, KeepAxes keep, Line line) {
  return detail::reduce<Reduction::norm>(x, axes, keep, line);
}

Tensor argmax(const Tensor& x, int axis, Line line) {
  const CalledFrom caller(line);
  return detail::bind(detail::Argmax{detail::resolve_axis("argmax", axis, x.shape())}, {x});
}

}  // namespace lockstep
