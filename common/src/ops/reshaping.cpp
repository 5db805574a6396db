#include <algorithm>

#include "ops/support.hpp"

namespace lockstep {

using detail::CalledFrom;
using detail::fail;
using detail::resolve_axis;
using detail::text;

namespace detail {
namespace {

struct Reshape {
  static constexpr std::string_view name = "reshape";
  Shape shape;

  void attributes(AttributeVisitor& visit) { visit("shape", shape); }
  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.view = true}; }
  Types infer(TypeSpan inputs) const {
    require(shape.count() == inputs[0].shape.count(), "the ", inputs[0].shape.count(), " elements of ", inputs[0].shape,
            " do not fill ", shape);
    return {{inputs[0].dtype, shape}};
  }
  Tensors gradient(const Backward& backward) const {
    return {reshape(backward.gradient(), backward.inputs[0].shape())};
  }
};

/// Repeats each row of x, seen as [outer, inner], which lengthens `axis`.
Tensor repeat_blocks(const Tensor& x, std::int64_t outer, std::int64_t inner, std::int64_t copies, int axis) {
  const Tensor copied = broadcast_to(reshape(x, {outer, 1, inner}), {outer, copies, inner});
  return reshape(copied, with_extent(x.shape(), axis, x.dim(axis) * copies));
}

void require_blocks(std::string_view op, const Tensor& x, std::int64_t block) {
  if (x.rank() != 4) fail(op, text("the input must be [batch, height, width, channels], not ", x.shape()));
  if (block < 1 || block > INT32_MAX) fail(op, text("the block size must be at least 1, not ", block));
}

}  // namespace
}  // namespace detail

Tensor reshape(const Tensor& x, const Shape& shape, Line line) {
  const CalledFrom caller(line);
  Shape resolved = shape;
  if (const auto* open = std::ranges::find(shape, -1); open != shape.end()) {
    const int axis = static_cast<int>(open - shape.begin());
    resolved[axis] = 1;
    const bool plain = std::ranges::all_of(resolved, [](std::int64_t extent) { return extent > 0; });
    if (!plain || x.count() % resolved.count() != 0) {
      fail("reshape", text("the ", x.count(), " elements of ", x.shape(), " do not settle the -1 in ", shape));
    }
    resolved[axis] = x.count() / resolved.count();
  }
  return detail::bind(detail::Reshape{resolved}, {x});
}

Tensor flatten(const Tensor& x, Line line) {
  const CalledFrom caller(line);
  const detail::AxisSplit split = detail::split_at(x.shape(), resolve_axis("flatten", 0, x.shape()));
  return reshape(x, {split.extent, split.inner});
}

Tensor expand_dims(const Tensor& x, int axis, Line line) {
  const CalledFrom caller(line);
  if (axis < -x.rank() - 1 || axis > x.rank() || x.rank() == Shape::max_rank) {
    fail("expand_dims", text("shape ", x.shape(), " cannot get a new axis ", axis));
  }
  const int place = axis < 0 ? axis + x.rank() + 1 : axis;
  return reshape(x, detail::splice(x.shape(), place, place == x.rank() ? Shape{1} : Shape{1, x.dim(place)}));
}

Tensor squeeze(const Tensor& x, int axis, Line line) {
  const CalledFrom caller(line);
  const int place = resolve_axis("squeeze", axis, x.shape());
  if (x.dim(place) != 1) fail("squeeze", text("axis ", axis, " of ", x.shape(), " does not have the extent 1"));
  return reshape(x, detail::splice(x.shape(), place, {}));
}

Tensor tile(const Tensor& x, const Shape& copies, Line line) {
  const CalledFrom caller(line);
  if (copies.rank() != x.rank() || std::ranges::any_of(copies, [](std::int64_t count) { return count < 0; })) {
    fail("tile", text("shape ", x.shape(), " needs a number of copies for each axis, not ", copies));
  }
  Tensor tiled = x;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (copies[axis] == 1) continue;
    const detail::AxisSplit split = detail::split_at(tiled.shape(), axis);
    tiled = detail::repeat_blocks(tiled, split.outer, split.extent * split.inner, copies[axis], axis);
  }
  return tiled;
}

Tensor repeat(const Tensor& x, std::int64_t copies, int axis, Line line) {
  const CalledFrom caller(line);
  const int place = resolve_axis("repeat", axis, x.shape());
  if (copies < 0) fail("repeat", text("cannot make ", copies, " copies"));
  const detail::AxisSplit split = detail::split_at(x.shape(), place);
  return detail::repeat_blocks(x, split.outer * split.extent, split.inner, copies, place);
}

Tensor depth_to_space(const Tensor& x, std::int64_t block, Line line) {
  const CalledFrom caller(line);
  detail::require_blocks("depth_to_space", x, block);
  if (x.dim(3) % (block * block) != 0) {
    fail("depth_to_space", text(x.dim(3), " channels do not divide into blocks of ", block, " by ", block));
  }
  const Tensor rows = reshape(x, {x.dim(0) * x.dim(1), x.dim(2), block, x.dim(3) / block});
  return reshape(swap_axes(rows, 1, 2), {x.dim(0), x.dim(1) * block, x.dim(2) * block, x.dim(3) / (block * block)});
}

Tensor space_to_depth(const Tensor& x, std::int64_t block, Line line) {
  const CalledFrom caller(line);
  detail::require_blocks("space_to_depth", x, block);
  if (x.dim(1) % block != 0 || x.dim(2) % block != 0) {
    fail("space_to_depth", text("the images ", x.shape(), " do not divide into blocks of ", block, " by ", block));
  }
  const Tensor rows = reshape(x, {x.dim(0) * x.dim(1) / block, block, x.dim(2) / block, x.dim(3) * block});
  return reshape(swap_axes(rows, 1, 2), {x.dim(0), x.dim(1) / block, x.dim(2) / block, x.dim(3) * block * block});
}

}  // namespace lockstep
