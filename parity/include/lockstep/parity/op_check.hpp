#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep::parity {

/// Seeded values of one input: uniform on [low, high), and rounded down if they are indices.
struct OpInput {
  Shape shape;
  double low = -1.5;
  double high = 1.5;
  bool indices = false;
};

using OpFunction = std::function<Tensors(const Tensors& inputs)>;

/// One use of an op, which is all that its checks need.
struct OpRow {
  std::string name;
  std::vector<OpInput> inputs;
  OpFunction function;
  /// It passes through f32 even when run in f64, so finite differences need a long step and are less exact.
  bool coarse = false;
};

struct OpResult {
  std::string name;
  /// Eager against graph mode, for values and gradients, in f32 and in f64.
  bool same_bits = false;
  /// f32 against f64, relative to the largest value of each order.
  double f32_error = 0;
  /// Orders 1 to 3 against finite differences in f64; empty if nothing is differentiable.
  std::vector<double> gradient_errors;
  /// The ops that the row's own function ran.
  std::vector<std::string> ops;
  /// Empty if it passed.
  std::string failure;
};

/// The checks that each of the library's ops must pass: the same bits in both modes, f32 against f64, gradients to the
/// third order against finite differences, and the truth of its `numerics`.
OpResult check_op(const OpRow& row);

}  // namespace lockstep::parity
