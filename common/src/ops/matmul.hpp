#pragma once

#include "kernels/matmul.hpp"
#include "lockstep/detail/op.hpp"

namespace lockstep::detail {

/// Listed only where it is bf16. f64 tensors ignore it.
void visit_precision(AttributeVisitor& visit, MatmulPrecision& precision);

/// Over the last two axes of operands whose other axes are equal.
struct Matmul {
  static constexpr std::string_view name = "matmul";
  bool transpose_left = false;
  bool transpose_right = false;
  MatmulPrecision precision = MatmulPrecision::f32;
  /// Set only by a graph pass, after all gradients are taken.
  Addend addend = Addend::none;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op; }
  Traits traits() const { return {.keeps_inputs = Traits::all, .row_by_row = !transpose_left}; }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

}  // namespace lockstep::detail
