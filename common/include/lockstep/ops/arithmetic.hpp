#pragma once

#include "lockstep/operand.hpp"

// Operands broadcast as in NumPy. Tensors must have one dtype: only a boolean mask in + - * is converted, to 0 and 1
// of the other operand's dtype, or of the default one beside a number.
namespace lockstep {

Tensor operator+(const Operand& left, const Operand& right);
Tensor operator-(const Operand& left, const Operand& right);
Tensor operator*(const Operand& left, const Operand& right);
/// Integers are rounded down.
Tensor operator/(const Operand& left, const Operand& right);
Tensor operator-(const Located& x);
Tensor& operator+=(Tensor& left, const Operand& right);
Tensor& operator-=(Tensor& left, const Operand& right);
Tensor& operator*=(Tensor& left, const Operand& right);
Tensor& operator/=(Tensor& left, const Operand& right);

Tensor pow(const Operand& base, const Operand& exponent);
/// Where the two are equal, each gets half of the gradient.
Tensor maximum(const Operand& left, const Operand& right);
Tensor minimum(const Operand& left, const Operand& right);
/// The gradient passes to `x` from `low` to `high`, both included.
Tensor clip(const Located& x, const Operand& low, const Operand& high);
/// from + weight * (to - from)
Tensor lerp(const Located& from, const Operand& to, const Operand& weight);

// Comparisons give boolean tensors.
Tensor operator<(const Operand& left, const Operand& right);
Tensor operator<=(const Operand& left, const Operand& right);
Tensor operator>(const Operand& left, const Operand& right);
Tensor operator>=(const Operand& left, const Operand& right);
Tensor equal(const Operand& left, const Operand& right);
Tensor not_equal(const Operand& left, const Operand& right);
Tensor is_finite(const Tensor& x, Line line = {});
Tensor logical_and(const Tensor& left, const Tensor& right, Line line = {});
Tensor logical_or(const Tensor& left, const Tensor& right, Line line = {});
Tensor logical_not(const Tensor& x, Line line = {});
/// The branch on data that a trace can hold. Both sides are computed.
Tensor where(const Located& condition, const Operand& if_true, const Operand& if_false);

/// To i64 it truncates and saturates, with NaN as 0; to boolean it tests against 0.
Tensor cast(const Tensor& x, DType dtype, Line line = {});

}  // namespace lockstep
