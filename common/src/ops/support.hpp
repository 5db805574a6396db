#pragma once

#include <functional>

#include "kernels/reduction.hpp"
#include "kernels/relu.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

// What the definitions of ops share.
namespace lockstep::detail {

/// For `infer`: throws the bare cause.
template <class... Parts>
void require(bool holds, const Parts&... cause) {
  if (!holds) throw Error(text(cause...));
}

/// Requires one dtype of all.
void require_same_dtype(TypeSpan inputs);
/// Requires f32 of all, or f64 of all.
void require_floats(TypeSpan inputs);
void require_images(const Type& input);

/// The axis counted from the front. One that `shape` lacks fails as `op`.
int resolve_axis(std::string_view op, int axis, const Shape& shape);
AxisSplit split_at(const Shape& shape, int axis);
Shape with_extent(Shape shape, int axis, std::int64_t extent);
/// The shape with one axis replaced by any number of axes.
Shape splice(const Shape& shape, int axis, const Shape& replacement);
/// 0, 1, ..., count - 1.
Axes first_axes(int count);
/// NumPy's rule. Throws the bare cause.
Shape broadcast_shapes(const Shape& left, const Shape& right);
inline Size2 image_size(const Shape& images) { return {images[1], images[2]}; }
inline Shape with_image_size(const Shape& images, Size2 size) {
  return {images[0], size.height, size.width, images[3]};
}

/// Whether these inputs take the fast kernels rather than the reference.
inline bool is_fast(TypeSpan inputs) { return inputs[0].dtype == DType::f32; }
bool any_empty(TypeSpan types);
/// The result of a sum over nothing.
Kernel zeros_kernel(TypeSpan outputs);

/// Lists a ReLU that a graph pass has joined to an op, if there is one.
void visit_relu(AttributeVisitor& visit, std::string_view name, const FusedRelu& relu);

/// The adjoint of broadcasting to the shape of `x`.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// x - average(x). The rounding of a large mean would stay in every element, so what is left is centred once more.
Tensor centered(const Tensor& x, const std::function<Tensor(const Tensor&)>& average);

using Decomposition = std::function<Tensors(const Tensors& inputs)>;

/// The gradients of `function` at `inputs`, given those of its outputs. They are partial derivatives, even where one
/// input was computed from another, and can be differentiated again. This gives a fused op gradients of every order.
Tensors pull_back(const Decomposition& function, TensorSpan inputs, TensorSpan gradients,
                  const std::vector<bool>& wanted);

}  // namespace lockstep::detail
