#pragma once

#include <cmath>
#include <lockstep/lockstep.hpp>

// The op of docs/own-op.md.
namespace example {

using namespace lockstep;

/// x + sin(frequency x)^2 / frequency
struct Snake {
  static constexpr std::string_view name = "snake";
  double frequency;

  void attributes(op::AttributeVisitor& visit) { visit("frequency", frequency); }
  op::Traits traits() const { return {.keeps_inputs = 0b1}; }
  op::Numerics numerics() const { return op::inexact_op; }

  op::Types infer(op::TypeSpan inputs) const {
    if (!is_floating(inputs[0].dtype)) throw Error("needs floats, not " + to_string(inputs[0]));
    return {inputs[0]};
  }

  Tensors gradient(const op::Backward& backward) const {
    return {backward.gradient() * (1 + sin(2 * frequency * backward.inputs[0]))};
  }

  template <class Real>
  op::Kernel kernel(std::int64_t count) const {
    return {.run = [count, f = frequency](const op::Operands& operands) {
      for (std::int64_t i = 0; i < count; ++i) {
        const double x = operands.input<Real>(0)[i];
        operands.output<Real>(0)[i] = static_cast<Real>(x + std::pow(std::sin(f * x), 2) / f);
      }
    }};
  }
  op::Kernel prepare(op::TypeSpan inputs, op::TypeSpan /*outputs*/) const {
    const std::int64_t count = inputs[0].shape.count();
    return inputs[0].dtype == DType::f32 ? kernel<float>(count) : kernel<double>(count);
  }
};

inline Tensor snake(const Tensor& x, double frequency, Line line = {}) {
  return apply_op(Snake{frequency}, {x}, line)[0];
}

}  // namespace example
