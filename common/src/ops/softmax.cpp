#include "kernels/softmax.hpp"

#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

SoftmaxShape rows_of(const Shape& shape) {
  const AxisSplit split = split_at(shape, shape.rank() - 1);
  return {split.outer, split.extent};
}

Tensor row_sums(const Tensor& x) { return sum(x, {-1}, KeepAxes::yes); }

/// (dy, y) -> dx
struct SoftmaxGradient {
  static constexpr std::string_view name = "softmax_gradient";

  Numerics numerics() const { return inexact_op; }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Types infer(TypeSpan inputs) const { return {inputs[0]}; }
  Tensors gradient(const Backward& backward) const {
    const auto plain = [](const Tensors& in) -> Tensors { return {in[1] * (in[0] - row_sums(in[0] * in[1]))}; };
    return pull_back(plain, backward.inputs, backward.gradients, backward.wanted);
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::softmax_gradient : reference::softmax_gradient)(rows_of(inputs[0].shape));
  }
};

/// Along the last axis.
template <bool logarithm>
struct Softmax {
  static constexpr std::string_view name = logarithm ? "log_softmax" : "softmax";

  Numerics numerics() const { return inexact_op; }
  Traits traits() const { return {.keeps_outputs = 1}; }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs);
    return {inputs[0]};
  }
  Tensors gradient(const Backward& backward) const {
    if (!logarithm) return {bind(SoftmaxGradient{}, {backward.gradient(), backward.outputs[0]})};
    const Tensor totals = row_sums(backward.gradient());
    return {backward.gradient() - exp(backward.outputs[0]) * totals};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::softmax : reference::softmax)(rows_of(inputs[0].shape), logarithm);
  }
};

Tensor along_axis(const Op& op, const Tensor& x, int axis, Line line) {
  const CalledFrom caller({line, op.name()});
  if (resolve_axis(op.name(), axis, x.shape()) == x.rank() - 1) return bind(op, {x});
  return swap_axes(bind(op, {swap_axes(x, axis, -1)}), axis, -1);
}

}  // namespace
}  // namespace detail

Tensor softmax(const Tensor& x, int axis, Line line) {
  return detail::along_axis(detail::Softmax<false>{}, x, axis, line);
}

Tensor log_softmax(const Tensor& x, int axis, Line line) {
  return detail::along_axis(detail::Softmax<true>{}, x, axis, line);
}

}  // namespace lockstep
