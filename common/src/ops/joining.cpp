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

Partition partition_of(TypeSpan parts, std::int64_t axis) {
  Partition partition;
  for (const Type& part : parts) {
    const AxisSplit split = split_at(part.shape, static_cast<int>(axis));
    partition.outer = split.outer;
    partition.widths.push_back(split.extent * split.inner);
  }
  return partition;
}

struct Concat {
  static constexpr std::string_view name = "concat";
  std::int64_t axis;

  void attributes(AttributeVisitor& visit) { visit("axis", axis); }
  Numerics numerics() const { return exact_op; }
  Types infer(TypeSpan inputs) const {
    require_same_dtype(inputs);
    const int place = static_cast<int>(axis);
    const Shape& first = inputs[0].shape;
    std::int64_t extent = 0;
    for (const auto& [dtype, shape] : inputs) {
      require(shape.rank() == first.rank() && with_extent(shape, place, first[place]) == first, "the shapes ", first,
              " and ", shape, " differ outside axis ", axis);
      extent += shape[place];
    }
    return {{inputs[0].dtype, with_extent(first, place, extent)}};
  }
  Tensors gradient(const Backward& backward) const {
    std::vector<std::int64_t> sizes;
    for (const Tensor& input : backward.inputs) sizes.push_back(input.dim(static_cast<int>(axis)));
    return split_sizes(backward.gradient(), sizes, static_cast<int>(axis));
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return kernels::concatenate(inputs[0].dtype, partition_of(inputs, axis));
  }
};

/// One op for all parts, so that its gradient is one concatenation and a long recurrence stays linear.
struct Split {
  static constexpr std::string_view name = "split";
  std::int64_t axis;
  std::vector<std::int64_t> sizes;

  void attributes(AttributeVisitor& visit) {
    visit("axis", axis);
    visit("sizes", sizes);
  }
  Numerics numerics() const { return exact_op; }
  Types infer(TypeSpan inputs) const {
    const auto& [dtype, shape] = inputs[0];
    std::int64_t left = shape[static_cast<int>(axis)];
    Types parts;
    for (const std::int64_t size : sizes) {
      if (size < 0 || size > left) break;
      parts.push_back({dtype, with_extent(shape, static_cast<int>(axis), size)});
      left -= size;
    }
    if (left != 0 || parts.size() != sizes.size()) {
      throw Error(text("the sizes ", attribute_text(sizes), " do not add up to axis ", axis, " of ", shape));
    }
    return parts;
  }
  Tensors gradient(const Backward& backward) const {
    Tensors parts;
    for (std::size_t part = 0; part < sizes.size(); ++part) parts.push_back(backward.gradient_or_zeros(part));
    return {concat(parts, static_cast<int>(axis))};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    return kernels::split(inputs[0].dtype, partition_of(outputs, axis));
  }
};

}  // namespace
}  // namespace detail

Tensor concat(const Tensors& parts, int axis, Line line) {
  const CalledFrom caller(line);
  if (parts.empty()) fail("concat", "there are no parts");
  return detail::bind_all(detail::Concat{resolve_axis("concat", axis, parts[0].shape())}, parts).front();
}

Tensor stack(const Tensors& parts, int axis, Line line) {
  const CalledFrom caller(line);
  if (parts.empty()) fail("stack", "there are no parts");
  Tensors expanded;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape()) {
      fail("stack", text("the shapes ", parts[0].shape(), " and ", part.shape(), " differ"));
    }
    expanded.push_back(expand_dims(part, axis));
  }
  return concat(expanded, axis);
}

Tensors split_sizes(const Tensor& x, const std::vector<std::int64_t>& sizes, int axis, Line line) {
  const CalledFrom caller(line);
  return detail::bind_all(detail::Split{resolve_axis("split", axis, x.shape()), sizes}, std::span(&x, 1));
}

Tensors split(const Tensor& x, std::int64_t parts, int axis, Line line) {
  const CalledFrom caller(line);
  const std::int64_t extent = x.dim(resolve_axis("split", axis, x.shape()));
  if (parts < 1 || extent % parts != 0) {
    fail("split", text("axis ", axis, " of ", x.shape(), " does not divide into ", parts, " equal parts"));
  }
  return split_sizes(x, std::vector(parts, extent / parts), axis);
}

Tensors unstack(const Tensor& x, int axis, Line line) {
  const CalledFrom caller(line);
  const std::int64_t extent = x.dim(resolve_axis("unstack", axis, x.shape()));
  Tensors parts = extent == 0 ? Tensors() : split(x, extent, axis);
  for (Tensor& part : parts) part = squeeze(part, axis);
  return parts;
}

}  // namespace lockstep
