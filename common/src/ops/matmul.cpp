#include "ops/matmul.hpp"

#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

Shape leading_axes(const Shape& shape, int dropped) { return Shape(std::span(shape.begin(), shape.end() - dropped)); }

Shape with_matrix(Shape leading, std::int64_t rows, std::int64_t columns) {
  leading.push_back(rows);
  leading.push_back(columns);
  return leading;
}

/// Throws the bare cause unless the matrices can be multiplied. The batch is the left operand's.
MatmulShape shape_of(const Shape& left, const Shape& right, bool transpose_left, bool transpose_right) {
  require(left.rank() >= 2 && right.rank() >= 2, "needs at least two axes, but the shapes are ", left, " and ", right);
  const auto extent = [](const Shape& shape, bool last) { return shape[shape.rank() - (last ? 1 : 2)]; };
  const std::int64_t depth = extent(left, !transpose_left);
  require(depth == extent(right, transpose_right), "the left operand ", left, " has ", depth,
          " columns, but the right one ", right, " has ", extent(right, transpose_right), " rows");
  return {leading_axes(left, 2).count(),
          extent(left, transpose_left),
          depth,
          extent(right, !transpose_right),
          transpose_left,
          transpose_right};
}

Tensor bind_matmul(const Tensor& left, bool transpose_left, const Tensor& right, bool transpose_right) {
  return bind(Matmul{transpose_left, transpose_right, matmul_precision()}, {left, right});
}

}  // namespace

void visit_precision(AttributeVisitor& visit, MatmulPrecision& precision) {
  static constexpr std::array<std::string_view, 2> names{"f32", "bf16"};
  if (precision != MatmulPrecision::f32) visit("precision", precision, names);
}

void Matmul::attributes(AttributeVisitor& visit) {
  static constexpr std::array<std::string_view, 3> addends{"none", "row", "matrix"};
  visit("transpose_left", transpose_left);
  visit("transpose_right", transpose_right);
  visit_precision(visit, precision);
  if (addend != Addend::none) visit("addend", addend, addends);
}

Types Matmul::infer(TypeSpan inputs) const {
  require_floats(inputs);
  const MatmulShape shape = shape_of(inputs[0].shape, inputs[1].shape, transpose_left, transpose_right);
  const Shape leading = leading_axes(inputs[0].shape, 2);
  require(leading == leading_axes(inputs[1].shape, 2), "the batches of ", inputs[0].shape, " and ", inputs[1].shape,
          " differ");
  return {{inputs[0].dtype, with_matrix(leading, shape.rows, shape.columns)}};
}

Tensors Matmul::gradient(const Backward& backward) const {
  const Tensor& left = backward.inputs[0];
  const Tensor& right = backward.inputs[1];
  const Tensor& given = backward.gradient();
  const UseMatmulPrecision as_forward(precision);
  Tensors gradients(2);
  if (backward.wanted[1]) {
    gradients[1] = transpose_right ? bind_matmul(given, true, left, transpose_left)
                                   : bind_matmul(left, !transpose_left, given, false);
  }
  if (backward.wanted[0]) {
    gradients[0] = transpose_left ? bind_matmul(right, transpose_right, given, true)
                                  : bind_matmul(given, false, right, !transpose_right);
  }
  return gradients;
}

Kernel Matmul::prepare(TypeSpan inputs, TypeSpan outputs) const {
  if (any_empty(inputs)) return zeros_kernel(outputs);
  MatmulShape shape = shape_of(inputs[0].shape, inputs[1].shape, transpose_left, transpose_right);
  shape.precision = precision;
  return is_fast(inputs) ? kernels::matmul(shape, addend) : reference::matmul(shape);
}

}  // namespace detail

Tensor matmul(const Tensor& left, const Tensor& right, const MatmulOptions& options, Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  const auto [transpose_left, transpose_right] = options;
  MatmulShape shape;
  Shape batch;
  try {
    shape = shape_of(left.shape(), right.shape(), transpose_left, transpose_right);
    batch = broadcast_shapes(leading_axes(left.shape(), 2), leading_axes(right.shape(), 2));
  } catch (const Error& error) {
    fail(Matmul::name, error.what());
  }
  if (left.rank() > 2 && right.rank() == 2 && !transpose_left) {
    const Tensor rows = reshape(left, {shape.batch * shape.rows, shape.depth});
    return reshape(bind_matmul(rows, false, right, transpose_right), with_matrix(batch, shape.rows, shape.columns));
  }
  const Tensor whole_left = broadcast_to(left, with_matrix(batch, left.dim(-2), left.dim(-1)));
  const Tensor whole_right = broadcast_to(right, with_matrix(batch, right.dim(-2), right.dim(-1)));
  return bind_matmul(whole_left, transpose_left, whole_right, transpose_right);
}

}  // namespace lockstep
