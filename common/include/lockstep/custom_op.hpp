#pragma once

#include <type_traits>
#include <typeinfo>

#include "lockstep/detail/op.hpp"

// An op of your own is one struct, like each of the library's. docs/own-op.md takes one from start to end.
namespace lockstep {

namespace op {
using detail::AttributeVisitor;
using detail::Backward;
using detail::cancelling_op;
using detail::exact_op;
using detail::inexact_op;
using detail::Kernel;
using detail::Kink;
using detail::Numerics;
using detail::Operands;
using detail::Terms;
using detail::Traits;
using detail::Types;
using detail::TypeSpan;
}  // namespace op

namespace detail {

/// Kernels are cached by their op's name, so it is an error if the library or another struct has this one.
void claim_op_name(std::string_view name, const std::type_info& definition, Line line);

/// With its name as a function, it stays out of the library's table of ops.
template <class Definition>
struct UsersOp : Definition {
  std::string_view name() const { return Definition::name; }
};

}  // namespace detail

/// Runs an op of your own, in either mode, and gives all its outputs. `Definition` has
///   static constexpr std::string_view name
///   void attributes(op::AttributeVisitor&)                    lists each member; only if it has any
///   op::Types infer(op::TypeSpan inputs) const                throws an `Error` with the cause if they do not fit
///   op::Kernel prepare(op::TypeSpan inputs, op::TypeSpan outputs) const
///   Tensors gradient(const op::Backward&) const               one per input, from ordinary ops or your own
///   op::Traits traits() const                                 which values `gradient` reads; optional
///   op::Numerics numerics() const                             how it rounds, for the checker
template <class Definition>
Tensors apply_op(Definition definition, const Tensors& inputs, Line line = {}) {
  static_assert(
      std::is_empty_v<Definition> || requires(op::AttributeVisitor& visit) { definition.attributes(visit); },
      "an op with members must list them in `attributes`, or calls that differ in them would share a kernel");
  [[maybe_unused]] static const bool claimed =
      (detail::claim_op_name(Definition::name, typeid(Definition), line), true);
  return detail::bind_all(detail::UsersOp<Definition>{std::move(definition)}, inputs, line);
}

}  // namespace lockstep
