#pragma once

#include <concepts>
#include <iosfwd>

#include "lockstep/tensor.hpp"
#include "lockstep/variable.hpp"

namespace lockstep {

namespace detail {
void print(std::ostream& stream, const Tensor& tensor);
void print(std::ostream& stream, const Variable& variable);
void print(std::ostream& stream, const Shape& shape);
void print(std::ostream& stream, const Type& type);
void print(std::ostream& stream, DType dtype);
}  // namespace detail

/// A tensor shows its type, and its values in nested brackets with the stream's own precision. Of more than 1,000
/// values, each long axis shows its first and last three. Inside a trace there is only the type.
/// As a template it gives way to an operator of the program's own.
template <class Value>
  requires std::same_as<Value, Tensor> || std::same_as<Value, Variable> || std::same_as<Value, Shape> ||
           std::same_as<Value, Type> || std::same_as<Value, DType>
std::ostream& operator<<(std::ostream& stream, const Value& value) {
  detail::print(stream, value);
  return stream;
}

}  // namespace lockstep
