#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/support.hpp"

namespace lockstep {

using detail::bind;
using detail::CalledFrom;
using detail::Elementwise;
using detail::Function;

namespace {

/// The operand as a tensor; a number takes the dtype of `beside`.
Tensor tensor_of(const Operand& operand, const Operand& beside, Function function) {
  if (!operand.number) return operand.tensor;
  const DType dtype = beside.tensor.defined() ? beside.tensor.dtype() : default_dtype();
  if (const auto& exact = operand.integer)
    return detail::full_of_integer(exact->bits, exact->is_signed, {dtype, {}}, {});
  if (!is_floating(dtype) && *operand.number != std::trunc(*operand.number)) {
    detail::fail(Elementwise{function}.name(),
                 detail::text(*operand.number, " is not a value of ", dtype, "; convert the tensor with `cast`"));
  }
  return scalar(*operand.number, dtype);
}

/// In + - * a boolean tensor counts as 0 and 1, in the dtype of what is beside it. Nothing if `mask` is no such tensor.
std::optional<DType> dtype_for_mask(Function function, const Operand& mask, const Operand& beside) {
  const auto is_mask = [](const Operand& operand) {
    return operand.tensor.defined() && operand.tensor.dtype() == DType::boolean;
  };
  const bool arithmetic = function == Function::add || function == Function::subtract || function == Function::multiply;
  if (!arithmetic || !is_mask(mask) || is_mask(beside)) return std::nullopt;
  return beside.tensor.defined() ? beside.tensor.dtype() : default_dtype();
}

Tensor binary(Function function, const Operand& left, const Operand& right) {
  const CalledFrom caller({left.line, Elementwise{function}.name()});
  if (const std::optional<DType> dtype = dtype_for_mask(function, left, right)) {
    return binary(function, Operand(cast(left.tensor, *dtype), left.line), right);
  }
  if (const std::optional<DType> dtype = dtype_for_mask(function, right, left)) {
    return binary(function, left, Operand(cast(right.tensor, *dtype), right.line));
  }
  const Tensor first = tensor_of(left, right, function);
  const Tensor second = tensor_of(right, left, function);
  const bool checked = function == Function::divide && second.defined() && second.dtype() == DType::i64;
  return bind(Elementwise{.function = function, .checked = checked}, {first, second});
}

Tensor unary(Function function, const Tensor& x, const detail::Caller& called, double parameter = 0) {
  const CalledFrom caller(called);
  return bind(Elementwise{function, parameter}, {x});
}

}  // namespace

Tensor operator+(const Operand& left, const Operand& right) { return binary(Function::add, left, right); }
Tensor operator-(const Operand& left, const Operand& right) { return binary(Function::subtract, left, right); }
Tensor operator*(const Operand& left, const Operand& right) { return binary(Function::multiply, left, right); }
Tensor operator/(const Operand& left, const Operand& right) { return binary(Function::divide, left, right); }
Tensor operator-(const Located& x) { return unary(Function::negate, x.tensor, {x.line, "negate"}); }
Tensor& operator+=(Tensor& left, const Operand& right) { return left = Operand(left, right.line) + right; }
Tensor& operator-=(Tensor& left, const Operand& right) { return left = Operand(left, right.line) - right; }
Tensor& operator*=(Tensor& left, const Operand& right) { return left = Operand(left, right.line) * right; }
Tensor& operator/=(Tensor& left, const Operand& right) { return left = Operand(left, right.line) / right; }

Tensor pow(const Operand& base, const Operand& exponent) {
  if (exponent.number && !base.number) return unary(Function::power, base.tensor, base.line, *exponent.number);
  return binary(Function::pow, base, exponent);
}

Tensor maximum(const Operand& left, const Operand& right) { return binary(Function::maximum, left, right); }
Tensor minimum(const Operand& left, const Operand& right) { return binary(Function::minimum, left, right); }

Tensor clip(const Located& x, const Operand& low, const Operand& high) {
  const CalledFrom caller(x.line);
  if (low.number && high.number && *low.number > *high.number) {
    detail::fail("clip", detail::text("the lower bound ", *low.number, " is above the upper bound ", *high.number));
  }
  const Tensor raised = where(x.tensor < low, low, x.tensor);
  return where(raised > high, high, raised);
}

Tensor lerp(const Located& from, const Operand& to, const Operand& weight) {
  const CalledFrom caller(from.line);
  return from.tensor + weight * (to - from.tensor);
}

Tensor operator<(const Operand& left, const Operand& right) { return binary(Function::less, left, right); }
Tensor operator<=(const Operand& left, const Operand& right) { return binary(Function::less_equal, left, right); }
Tensor operator>(const Operand& left, const Operand& right) {
  const CalledFrom caller({right.line, "greater"});
  return right < left;
}
Tensor operator>=(const Operand& left, const Operand& right) {
  const CalledFrom caller({right.line, "greater_equal"});
  return right <= left;
}
Tensor equal(const Operand& left, const Operand& right) { return binary(Function::equal, left, right); }
Tensor not_equal(const Operand& left, const Operand& right) { return binary(Function::not_equal, left, right); }
Tensor is_finite(const Tensor& x, Line line) { return unary(Function::is_finite, x, line); }
Tensor logical_not(const Tensor& x, Line line) { return unary(Function::logical_not, x, line); }

Tensor logical_and(const Tensor& left, const Tensor& right, Line line) {
  return bind(Elementwise{Function::logical_and}, {left, right}, line);
}

Tensor logical_or(const Tensor& left, const Tensor& right, Line line) {
  return bind(Elementwise{Function::logical_or}, {left, right}, line);
}

Tensor where(const Located& condition, const Operand& if_true, const Operand& if_false) {
  const CalledFrom caller(condition.line);
  return bind(Elementwise{Function::where}, {condition.tensor, tensor_of(if_true, if_false, Function::where),
                                             tensor_of(if_false, if_true, Function::where)});
}

Tensor broadcast_to(const Tensor& x, const Shape& shape, Line line) {
  const CalledFrom caller(line);
  return x.shape() == shape ? x : bind(detail::Broadcast{shape}, {x});
}

Tensor abs(const Tensor& x, Line line) { return unary(Function::abs, x, line); }
Tensor sign(const Tensor& x, Line line) { return unary(Function::sign, x, line); }
Tensor floor(const Tensor& x, Line line) { return unary(Function::floor, x, line); }
Tensor ceil(const Tensor& x, Line line) { return unary(Function::ceil, x, line); }
Tensor round(const Tensor& x, Line line) { return unary(Function::round, x, line); }
Tensor square(const Tensor& x, Line line) { return unary(Function::square, x, line); }
Tensor sqrt(const Tensor& x, Line line) { return unary(Function::sqrt, x, line); }
Tensor rsqrt(const Tensor& x, Line line) { return unary(Function::rsqrt, x, line); }
Tensor exp(const Tensor& x, Line line) { return unary(Function::exp, x, line); }
Tensor expm1(const Tensor& x, Line line) { return unary(Function::expm1, x, line); }
Tensor log(const Tensor& x, Line line) { return unary(Function::log, x, line); }
Tensor log1p(const Tensor& x, Line line) { return unary(Function::log1p, x, line); }
Tensor sin(const Tensor& x, Line line) { return unary(Function::sin, x, line); }
Tensor cos(const Tensor& x, Line line) { return unary(Function::cos, x, line); }
Tensor tanh(const Tensor& x, Line line) { return unary(Function::tanh, x, line); }
Tensor erf(const Tensor& x, Line line) { return unary(Function::erf, x, line); }
Tensor sigmoid(const Tensor& x, Line line) { return unary(Function::sigmoid, x, line); }
Tensor softplus(const Tensor& x, Line line) { return unary(Function::softplus, x, line); }
Tensor gelu(const Tensor& x, Line line) { return unary(Function::gelu, x, line); }
Tensor silu(const Tensor& x, Line line) { return unary(Function::silu, x, line); }
Tensor elu(const Tensor& x, double alpha, Line line) { return unary(Function::elu, x, line, alpha); }
Tensor relu(const Tensor& x, Line line) { return unary(Function::relu, x, line); }

Tensor leaky_relu(const Tensor& x, double slope, Line line) {
  const CalledFrom caller(line);
  // The ReLU's gradient tells the side from the sign of the output, which a negative slope would flip.
  if (slope >= 0) return unary(Function::relu, x, line, slope);
  const Tensor leaked = x * slope;
  return where(x > 0, x, leaked);
}

}  // namespace lockstep
