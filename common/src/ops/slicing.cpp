#include <algorithm>

#include "kernels/movement.hpp"
#include "ops/support.hpp"

namespace lockstep {

using detail::CalledFrom;
using detail::fail;
using detail::resolve_axis;
using detail::text;

namespace detail {
namespace {

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) strides[axis] = std::exchange(stride, stride * shape[axis]);
  return strides;
}

Kernel extract_kernel(DType dtype, const StridedView& view) {
  return dtype == DType::f32 ? kernels::extract(view) : reference::extract(dtype, view);
}

struct Transpose {
  static constexpr std::string_view name = "transpose";
  Axes order;

  void attributes(AttributeVisitor& visit) { visit("order", order); }
  Shape permuted(const Shape& list) const {
    Shape result;
    for (const std::int64_t axis : order) result.push_back(list[static_cast<int>(axis)]);
    return result;
  }
  Numerics numerics() const { return exact_op; }
  Types infer(TypeSpan inputs) const {
    require(std::ranges::is_permutation(order, first_axes(inputs[0].shape.rank())), "the order ", order,
            " does not name each axis of ", inputs[0].shape, " once");
    return {{inputs[0].dtype, permuted(inputs[0].shape)}};
  }
  Tensors gradient(const Backward& backward) const {
    Axes inverse = order;
    for (int axis = 0; axis < order.rank(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
    return {transpose(backward.gradient(), inverse)};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    return extract_kernel(inputs[0].dtype, {outputs[0].shape, permuted(dense_strides(inputs[0].shape))});
  }
};

/// A lattice of positions in a larger tensor. A slice takes them out; an embedding puts them among zeros.
template <bool embeds>
struct Lattice {
  static constexpr std::string_view name = embeds ? "embed" : "slice";
  Shape starts;
  Shape steps;
  /// Of the result.
  Shape shape;

  void attributes(AttributeVisitor& visit) {
    visit("starts", starts);
    visit("steps", steps);
    visit("shape", shape);
  }
  Numerics numerics() const { return exact_op; }
  Types infer(TypeSpan inputs) const {
    const Shape& part = embeds ? inputs[0].shape : shape;
    const Shape& whole = embeds ? shape : inputs[0].shape;
    require(part.rank() == whole.rank(), "the shapes ", part, " and ", whole, " differ in rank");
    for (int axis = 0; axis < part.rank(); ++axis) {
      const auto [low, high] = std::minmax({starts[axis], starts[axis] + (part[axis] - 1) * steps[axis]});
      require(part[axis] == 0 || (low >= 0 && high < whole[axis]), part, " from ", starts, " lies outside ", whole);
    }
    return {{inputs[0].dtype, shape}};
  }
  Tensors gradient(const Backward& backward) const {
    return {bind(Lattice<!embeds>{starts, steps, backward.inputs[0].shape()}, {backward.gradient()})};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    if (any_empty(inputs)) return zeros_kernel(outputs);
    const auto& [dtype, given] = inputs[0];
    StridedView view{embeds ? given : shape, dense_strides(embeds ? shape : given)};
    for (int axis = 0; axis < shape.rank(); ++axis) {
      view.offset += starts[axis] * view.strides[axis];
      view.strides[axis] *= steps[axis];
    }
    if (!embeds) return extract_kernel(dtype, view);
    return is_fast(inputs) ? kernels::embed(view, shape.count()) : reference::embed(dtype, view, shape.count());
  }
};

struct Positions {
  std::int64_t start;
  std::int64_t step;
  std::int64_t count;
};

Positions positions_of(const Range& range, std::int64_t extent) {
  if (range.step == 0) fail("slice", "the step must not be 0");
  const std::int64_t step = std::clamp(range.step, -extent - 1, extent + 1);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + extent;
  const auto place = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + extent : *given, lowest, highest) : otherwise;
  };
  const std::int64_t start = place(range.start, step > 0 ? lowest : highest);
  const std::int64_t stop = place(range.stop, step > 0 ? highest : lowest);
  return {start, step, std::max<std::int64_t>(0, (stop - start + step - (step > 0 ? 1 : -1)) / step)};
}

Tensor slice_axis(const Tensor& x, int axis, const Range& range) {
  std::vector<Range> ranges(axis);
  ranges.push_back(range);
  return slice(x, ranges);
}

Tensor reflect_axis(const Tensor& x, int axis, std::int64_t before, std::int64_t after) {
  if (before == 0 && after == 0) return x;
  if (std::max(before, after) >= x.dim(axis)) {
    fail("pad",
         text("axis ", axis, " of ", x.shape(), " is too short to reflect ", std::max(before, after), " values"));
  }
  return concat({slice_axis(x, axis, {before, 0, -1}), x, slice_axis(x, axis, {-2, -2 - after, -1})}, axis);
}

}  // namespace
}  // namespace detail

Tensor transpose(const Tensor& x, const Axes& order, Line line) {
  Axes resolved;
  for (const std::int64_t axis : order) resolved.push_back(axis < 0 ? axis + x.rank() : axis);
  return detail::bind(detail::Transpose{resolved}, {x}, line);
}

Tensor swap_axes(const Tensor& x, int first, int second, Line line) {
  const CalledFrom caller(line);
  Axes order = detail::first_axes(x.rank());
  std::swap(order[resolve_axis("swap_axes", first, x.shape())], order[resolve_axis("swap_axes", second, x.shape())]);
  return transpose(x, order);
}

Tensor slice(const Tensor& x, const std::vector<Range>& ranges, Line line) {
  const CalledFrom caller(line);
  if (std::ssize(ranges) > x.rank())
    fail("slice", text(ranges.size(), " ranges are too many for the shape ", x.shape()));
  detail::Lattice<false> op;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [start, step, count] =
        detail::positions_of(axis < std::ssize(ranges) ? ranges[axis] : Range{}, x.dim(axis));
    op.starts.push_back(start);
    op.steps.push_back(step);
    op.shape.push_back(count);
  }
  return detail::bind(op, {x});
}

Tensor select(const Tensor& x, int axis, std::int64_t index, Line line) {
  const CalledFrom caller(line);
  const int place = resolve_axis("select", axis, x.shape());
  if (index < -x.dim(place) || index >= x.dim(place)) {
    fail("select", text("axis ", axis, " of ", x.shape(), " has no position ", index));
  }
  const std::int64_t start = index < 0 ? index + x.dim(place) : index;
  return squeeze(detail::slice_axis(x, place, {start, start + 1}), place);
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, PadMode mode, Line line) {
  const CalledFrom caller(line);
  for (const Shape& amounts : {before, after}) {
    const auto valid = [](std::int64_t amount) { return amount >= 0 && amount <= INT32_MAX; };
    if (amounts.rank() != x.rank() || !std::ranges::all_of(amounts, valid)) {
      fail("pad", text("shape ", x.shape(), " needs an amount of 0 or more for each axis, not ", amounts));
    }
  }
  if (mode == PadMode::reflect) {
    Tensor padded = x;
    for (int axis = 0; axis < x.rank(); ++axis) padded = detail::reflect_axis(padded, axis, before[axis], after[axis]);
    return padded;
  }
  detail::Lattice<true> op{.starts = before};
  for (int axis = 0; axis < x.rank(); ++axis) {
    op.steps.push_back(1);
    op.shape.push_back(before[axis] + x.dim(axis) + after[axis]);
  }
  return detail::bind(op, {x});
}

}  // namespace lockstep
