#include <cstring>

#include "core/conversion.hpp"
#include "kernels/movement.hpp"
#include "ops/sparse_update.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

void require_indices(const Type& indices) {
  require(indices.dtype == DType::i64, "indices must be i64, not ", indices);
}

/// (values, indices) -> a tensor of `shape`
struct ScatterAdd {
  static constexpr std::string_view name = "scatter_add";
  std::int64_t axis;
  Shape shape;

  void attributes(AttributeVisitor& visit) {
    visit("axis", axis);
    visit("shape", shape);
  }
  // Its indices have been through the gather whose gradient it is, so it cannot fail and has no effect.
  Numerics numerics() const { return inexact_op; }
  Traits traits() const { return {.keeps_inputs = 0b10}; }
  Types infer(TypeSpan inputs) const { return {{inputs[0].dtype, shape}}; }
  Tensors gradient(const Backward& backward) const {
    return {gather(backward.gradient(), backward.inputs[1], static_cast<int>(axis)), {}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    if (any_empty(inputs)) return zeros_kernel(outputs);
    return (is_fast(inputs) ? kernels::scatter_add : reference::scatter_add)(split_at(shape, static_cast<int>(axis)),
                                                                             inputs[1].shape.count());
  }
};

struct Gather {
  static constexpr std::string_view name = "gather";
  std::int64_t axis;

  void attributes(AttributeVisitor& visit) { visit("axis", axis); }
  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.keeps_inputs = 0b10, .effect = true}; }
  Types infer(TypeSpan inputs) const {
    require_indices(inputs[1]);
    return {{inputs[0].dtype, splice(inputs[0].shape, static_cast<int>(axis), inputs[1].shape)}};
  }
  Tensors gradient(const Backward& backward) const {
    return {bind(ScatterAdd{axis, backward.inputs[0].shape()}, {backward.gradient(), backward.inputs[1]}), {}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return kernels::gather(inputs[0].dtype, split_at(inputs[0].shape, static_cast<int>(axis)), inputs[1].shape.count());
  }
};

struct OneHot {
  static constexpr std::string_view name = "one_hot";
  std::int64_t depth;
  DType dtype;

  void attributes(AttributeVisitor& visit) {
    visit("depth", depth);
    visit("dtype", dtype);
  }
  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.differentiable_outputs = 0, .effect = true}; }
  Types infer(TypeSpan inputs) const {
    require_indices(inputs[0]);
    require(depth >= 1, "the depth must be at least 1, not ", depth);
    Shape shape = inputs[0].shape;
    shape.push_back(depth);
    return {{dtype, shape}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    return {.run = [op = *this, rows = inputs[0].shape.count(), bytes = outputs[0].bytes()](const Operands& operands) {
      auto* result = operands.output<std::byte>(0);
      std::memset(result, 0, bytes);
      for (std::int64_t row = 0; row < rows; ++row) {
        const std::int64_t index = operands.input<std::int64_t>(0)[row];
        require(index >= 0 && index < op.depth, "index ", index, " is outside [0, ", op.depth, ")");
        fill(result + (row * op.depth + index) * size_of(op.dtype), op.dtype, 1, 1);
      }
    }};
  }
};

}  // namespace

bool scatters_rows(const Op& op) {
  const auto* scatter = op.as<ScatterAdd>();
  return scatter != nullptr && scatter->axis == 0;
}

}  // namespace detail

Tensor gather(const Tensor& x, const Tensor& indices, int axis, Line line) {
  const detail::CalledFrom caller(line);
  return detail::bind(detail::Gather{detail::resolve_axis("gather", axis, x.shape())}, {x, indices});
}

Tensor one_hot(const Tensor& indices, std::int64_t depth, DType dtype, Line line) {
  return detail::bind(detail::OneHot{depth, dtype}, {indices}, line);
}

}  // namespace lockstep
