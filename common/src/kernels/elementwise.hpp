#pragma once

#include <array>
#include <vector>

#include "lockstep/detail/kernel.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail {

/// Functions of the operands a, b, c and of a constant parameter p. All follow IEEE 754 for infinities and NaN.
enum class Function {
  copy,
  negate,
  abs,
  sign,  // 0 at 0
  floor,
  ceil,
  round,  // to even
  square,
  sqrt,
  rsqrt,  // 1 / sqrt(a)
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  softplus,
  gelu,  // with erf
  silu,
  elu,    // a > 0 ? a : p * expm1(a)
  relu,   // a <= 0 ? p * a : a, see relu-inl.hpp
  power,  // a to the p
  is_finite,
  flush_denormals,  // a, or 0 if that is denormal
  logical_not,
  add,
  subtract,
  multiply,
  divide,   // rounds down on integers, and refuses an integer zero
  maximum,  // NaN if either is
  minimum,
  pow,
  relu_gradient,     // b > 0 ? a : p * a, see relu-inl.hpp
  tanh_gradient,     // a * (1 - b * b)
  sigmoid_gradient,  // a * b * (1 - b)
  gelu_gradient,     // a * gelu'(b)
  silu_gradient,     // a * silu'(b)
  equal,
  not_equal,
  less,
  less_equal,
  logical_and,
  logical_or,
  where,  // a ? b : c
};

/// Operands are numbered with the program's inputs first, then the results of the instructions. -1 is no operand.
struct Instruction {
  Function function = Function::copy;
  std::array<int, 3> operands{-1, -1, -1};
  double parameter = 0;
};

struct ElementwiseOutput {
  int operand;
  DType dtype;
};

/// Instructions that run over one shape, to which the inputs are broadcast. Inputs and outputs are f32 or boolean; in
/// between a boolean is 0.0 or 1.0. A value has the same bits however the instructions are grouped into programs and
/// wherever in the tensor it lies.
struct ElementwiseProgram {
  Shape shape;
  std::vector<Type> inputs;
  std::vector<Instruction> instructions;
  std::vector<ElementwiseOutput> outputs;
};

namespace kernels {

/// Any output may overwrite any input of the same dtype and element count.
Kernel elementwise(const ElementwiseProgram& program);

}  // namespace kernels

namespace reference {

/// For f64 and boolean, and exactly on i64 where the function maps integers to integers or booleans.
Kernel elementwise(Function function, double parameter, const std::vector<Type>& inputs, const Type& output);

}  // namespace reference
}  // namespace lockstep::detail
