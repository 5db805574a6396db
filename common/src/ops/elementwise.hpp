#pragma once

#include "kernels/elementwise.hpp"
#include "lockstep/detail/op.hpp"

namespace lockstep::detail {

/// Any function of `Function`, on operands that broadcast. Each function counts as an op of its own.
struct Elementwise {
  Function function;
  double parameter = 0;

  std::string_view name() const;
  void attributes(AttributeVisitor& visit);
  Numerics numerics() const;
  Traits traits() const;
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;

  /// Set where the op divides integers, which fails on a zero.
  bool checked = false;
};

struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  Shape shape;

  void attributes(AttributeVisitor& visit) { visit("shape", shape); }
  Numerics numerics() const { return exact_op; }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

/// Whether the vector kernels serve these types, alone or fused.
bool is_vectorised(TypeSpan inputs, TypeSpan outputs);

}  // namespace lockstep::detail
