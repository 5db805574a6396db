#pragma once

#include <type_traits>
#include <utility>

#include "lockstep/tensor.hpp"
#include "lockstep/variable.hpp"

namespace lockstep {

/// A tensor together with the line that passed it, for calls that can have no defaulted parameter. Never named by
/// callers.
struct Located {
  Located(Tensor value, Line where = {}) : tensor(std::move(value)), line(where) {}
  Located(const Variable& variable, Line where = {}) : tensor(variable.value(where)), line(where) {}

  Tensor tensor;
  Line line;
};

/// As `Located`, or a number, which takes the dtype of the tensor beside it.
struct Operand {
  Operand(Tensor value, Line where = {}) : tensor(std::move(value)), line(where) {}
  Operand(const Variable& variable, Line where = {}) : tensor(variable.value(where)), line(where) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number value, Line where = {}) : number(static_cast<double>(value)), line(where) {
    if constexpr (detail::WideInteger<Number>) integer = {static_cast<std::uint64_t>(value), std::is_signed_v<Number>};
  }

  struct Integer {
    std::uint64_t bits;
    bool is_signed;
  };

  Tensor tensor;
  std::optional<double> number;
  Line line;
  /// The number again, if it is a 64-bit integer, which a double may round.
  std::optional<Integer> integer;
};

}  // namespace lockstep
