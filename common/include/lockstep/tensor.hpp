#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/error.hpp"
#include "lockstep/line.hpp"
#include "lockstep/shape.hpp"

namespace lockstep {

namespace detail {
struct TensorData;
struct TensorAccess;

/// Integers that a double may round.
template <class Integer>
concept WideInteger = std::integral<Integer> && sizeof(Integer) == sizeof(std::int64_t);
}  // namespace detail

/// An immutable, dense, row-major array. Copies are cheap and share it. One that is made inside a step can be used
/// only there, unless the step returns it.
class Tensor {
 public:
  /// No tensor yet: `defined` is false and any other use is an error.
  Tensor() = default;

  bool defined() const { return data_ != nullptr; }
  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return shape().rank(); }
  std::int64_t count() const { return shape().count(); }
  /// A negative axis counts from the last.
  std::int64_t dim(int axis, Line line = {}) const;

  // These read values on the host, which is an error while a step is being traced.

  /// The value of a tensor with one element. For integers above 2^53, which a double rounds, use `values`.
  double item(Line line = {}) const;
  /// All values, converted to double.
  std::vector<double> to_vector(Line line = {}) const;
  /// The values in place, for as long as the tensor lives. `Element` must be the dtype's: float, double, std::int64_t
  /// or bool.
  template <class Element>
  std::span<const Element> values(Line line = {}) const& {
    const std::span<const std::byte> stored = bytes_as(dtype_of<Element>(), line);
    return {reinterpret_cast<const Element*>(stored.data()), stored.size() / sizeof(Element)};
  }
  template <class Element>
  std::span<const Element> values(Line line = {}) const&& = delete;
  std::span<const std::byte> bytes(Line line = {}) const { return bytes_as(dtype(), line); }

 private:
  friend struct detail::TensorAccess;

  template <class Element>
  static constexpr DType dtype_of() {
    if constexpr (std::is_same_v<Element, float>) return DType::f32;
    if constexpr (std::is_same_v<Element, double>) return DType::f64;
    if constexpr (std::is_same_v<Element, std::int64_t>) return DType::i64;
    static_assert(std::is_same_v<Element, float> || std::is_same_v<Element, double> ||
                  std::is_same_v<Element, std::int64_t> || std::is_same_v<Element, bool>);
    return DType::boolean;
  }
  std::span<const std::byte> bytes_as(DType dtype, Line line) const;

  std::shared_ptr<detail::TensorData> data_;
};

using Tensors = std::vector<Tensor>;

/// The dtype of new floating tensors: inside a layer its model's, inside a step that of the first floating argument,
/// and otherwise f32. So one definition of a model serves both precisions.
DType default_dtype();

/// Changes `default_dtype` for this thread while it lives.
class DefaultDType {
 public:
  explicit DefaultDType(DType dtype);
  DefaultDType(const DefaultDType&) = delete;
  DefaultDType& operator=(const DefaultDType&) = delete;
  ~DefaultDType();

 private:
  DType previous_;
};

Tensor full(const Shape& shape, double value, DType dtype = default_dtype(), Line line = {});
Tensor zeros(const Shape& shape, DType dtype = default_dtype(), Line line = {});
Tensor ones(const Shape& shape, DType dtype = default_dtype(), Line line = {});
Tensor scalar(double value, DType dtype = default_dtype(), Line line = {});
Tensor zeros_like(const Tensor& x, Line line = {});
Tensor ones_like(const Tensor& x, Line line = {});
/// 0, 1, ..., count - 1.
Tensor arange(std::int64_t count, DType dtype = DType::i64, Line line = {});

/// Copies row-major values, converting them to `dtype`.
Tensor from_values(std::initializer_list<double> values, const Shape& shape, DType dtype = default_dtype(),
                   Line line = {});
Tensor from_values(std::span<const float> values, const Shape& shape, DType dtype = default_dtype(), Line line = {});
Tensor from_values(std::span<const double> values, const Shape& shape, DType dtype = default_dtype(), Line line = {});
Tensor from_values(std::span<const std::int64_t> values, const Shape& shape, DType dtype = DType::i64, Line line = {});
/// Copies values that are already stored as `type` says.
Tensor from_bytes(std::span<const std::byte> bytes, const Type& type, Line line = {});

namespace detail {
// `bits` are signed or unsigned 64-bit integers. An i64 tensor refuses those that it cannot hold.
Tensor full_of_integer(std::uint64_t bits, bool is_signed, const Type& type, Line line);
Tensor from_integers(const std::vector<std::uint64_t>& bits, bool is_signed, const Type& type, Line line);
}  // namespace detail

// 64-bit integers reach an i64 tensor exactly.

template <detail::WideInteger Integer>
Tensor from_values(std::initializer_list<Integer> values, const Shape& shape, DType dtype = default_dtype(),
                   Line line = {}) {
  return detail::from_integers({values.begin(), values.end()}, std::is_signed_v<Integer>, {dtype, shape}, line);
}

template <detail::WideInteger Integer>
Tensor full(const Shape& shape, Integer value, DType dtype = default_dtype(), Line line = {}) {
  return detail::full_of_integer(static_cast<std::uint64_t>(value), std::is_signed_v<Integer>, {dtype, shape}, line);
}

template <detail::WideInteger Integer>
Tensor scalar(Integer value, DType dtype = default_dtype(), Line line = {}) {
  return full({}, value, dtype, line);
}

/// Whether the two have one type and the same bytes.
bool same_bits(const Tensor& left, const Tensor& right, Line line = {});

/// The type and the first values, for people to read.
std::string to_string(const Tensor& tensor);

}  // namespace lockstep
