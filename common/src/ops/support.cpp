#include "ops/support.hpp"

#include <algorithm>
#include <cstring>

#include "lockstep/detail/executor.hpp"

namespace lockstep::detail {

void require_same_dtype(TypeSpan inputs) {
  for (const Type& input : inputs) {
    require(input.dtype == inputs[0].dtype, "the operands are ", inputs[0], " and ", input,
            "; convert one of them with `cast`");
  }
}

void require_floats(TypeSpan inputs) {
  require(is_floating(inputs[0].dtype), "needs f32 or f64, not ", inputs[0], "; convert it with `cast`");
  require_same_dtype(inputs);
}

void require_images(const Type& input) {
  require(input.shape.rank() == 4, "the input must be [batch, height, width, channels], not ", input.shape);
  require(input.shape[1] > 0 && input.shape[2] > 0, "the images ", input.shape, " have no pixels");
}

int resolve_axis(std::string_view op, int axis, const Shape& shape) {
  if (axis < -shape.rank() || axis >= shape.rank()) fail_as_called(op, text("shape ", shape, " has no axis ", axis));
  return axis < 0 ? axis + shape.rank() : axis;
}

AxisSplit split_at(const Shape& shape, int axis) {
  return {Shape(std::span(shape.begin(), shape.begin() + axis)).count(), shape[axis],
          Shape(std::span(shape.begin() + axis + 1, shape.end())).count()};
}

Shape with_extent(Shape shape, int axis, std::int64_t extent) {
  shape[axis] = extent;
  return shape;
}

Shape splice(const Shape& shape, int axis, const Shape& replacement) {
  Shape result(std::span(shape.begin(), shape.begin() + axis));
  for (const std::int64_t extent : replacement) result.push_back(extent);
  for (int later = axis + 1; later < shape.rank(); ++later) result.push_back(shape[later]);
  return result;
}

Axes first_axes(int count) {
  Axes axes;
  for (int axis = 0; axis < count; ++axis) axes.push_back(axis);
  return axes;
}

Shape broadcast_shapes(const Shape& left, const Shape& right) {
  Shape result = left.rank() >= right.rank() ? left : right;
  const Shape& shorter = left.rank() >= right.rank() ? right : left;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    std::int64_t& extent = result[result.rank() - shorter.rank() + axis];
    require(extent == shorter[axis] || extent == 1 || shorter[axis] == 1, "the shapes ", left, " and ", right,
            " do not broadcast");
    if (extent == 1) extent = shorter[axis];
  }
  return result;
}

bool any_empty(TypeSpan types) {
  return std::ranges::any_of(types, [](const Type& type) { return type.shape.count() == 0; });
}

Kernel zeros_kernel(TypeSpan outputs) {
  return {.run = [types = Types(outputs.begin(), outputs.end())](const Operands& operands) {
    for (std::size_t index = 0; index < types.size(); ++index)
      std::memset(operands.outputs[index], 0, types[index].bytes());
  }};
}

void visit_relu(AttributeVisitor& visit, std::string_view name, const FusedRelu& relu) {
  if (!relu) return;
  double slope = *relu;
  visit(name, slope);
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.rank() - shape.rank();
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != (axis < added ? 1 : shape[axis - added])) axes.push_back(axis);
  }
  return reshape(sum(x, axes), shape);
}

Tensor centered(const Tensor& x, const std::function<Tensor(const Tensor&)>& average) {
  const Tensor near = x - average(stop_gradient(x));
  return near - average(near);
}

Tensors pull_back(const Decomposition& function, TensorSpan inputs, TensorSpan gradients,
                  const std::vector<bool>& wanted) {
  GradientRequest request{.unreached = Unreached::zeros, .differentiable = context().recording};
  const Override<bool> recording(context().recording, true);
  Tensors arguments(inputs.begin(), inputs.end());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    // A view is a new tensor to the tape, and nothing but `function` uses it.
    if (wanted[index]) request.tensors.push_back(arguments[index] = reshape(inputs[index], inputs[index].shape()));
  }
  const Tensors outputs = function(arguments);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    if (!gradients[index].defined()) continue;
    request.targets.push_back(outputs[index]);
    request.seeds.push_back(gradients[index]);
  }
  const Tensors found = differentiate(request);
  Tensors results(inputs.size());
  auto next = found.begin();
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (wanted[index]) results[index] = *next++;
  }
  return results;
}

}  // namespace lockstep::detail
