#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/conversion.hpp"
#include "lockstep/detail/arange.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

struct Fill {
  static constexpr std::string_view name = "fill";
  double value;
  Shape shape;
  DType dtype;

  void attributes(AttributeVisitor& visit) {
    visit("value", value);
    visit("shape", shape);
    visit("dtype", dtype);
  }
  Numerics numerics() const { return exact_op.with(Purpose::number); }
  Traits traits() const { return {.differentiable_outputs = 0}; }
  Types infer(TypeSpan /*inputs*/) const { return {{dtype, shape}}; }
  Kernel prepare(TypeSpan /*inputs*/, TypeSpan /*outputs*/) const {
    return {.run = [op = *this](const Operands& operands) {
      fill(operands.outputs[0], op.dtype, op.shape.count(), op.value);
    }};
  }
};

/// Brings host data into a step, so that the checker has a line for it.
struct Constant {
  static constexpr std::string_view name = "constant";

  Numerics numerics() const { return exact_op.with(Purpose::host_data); }
  Traits traits() const { return {.differentiable_outputs = 0, .view = true}; }
  Types infer(TypeSpan inputs) const { return {inputs[0]}; }
};

struct Cast {
  static constexpr std::string_view name = "cast";
  DType dtype;

  void attributes(AttributeVisitor& visit) { visit("dtype", dtype); }
  Numerics numerics() const { return exact_op.with(is_floating(dtype) ? Kink::none : Kink::anywhere); }
  Types infer(TypeSpan inputs) const { return {{dtype, inputs[0].shape}}; }
  Tensors gradient(const Backward& backward) const { return {cast(backward.gradient(), backward.inputs[0].dtype())}; }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return {.run = [from = inputs[0].dtype, to = dtype, count = inputs[0].shape.count()](const Operands& operands) {
      convert(operands.inputs[0], from, operands.outputs[0], to, count);
    }};
  }
};

Tensor filled(const Shape& shape, double value, DType dtype, const Caller& called) {
  const CalledFrom caller(called);
  return bind(Fill{value, shape, dtype}, {});
}

Tensor from_host(const void* values, std::size_t count, DType stored, const Type& type, const Caller& called) {
  const CalledFrom caller(called);
  if (static_cast<std::int64_t>(count) != type.shape.count()) {
    fail("from_values", text(count, " values do not fill the shape ", type.shape));
  }
  const Tensor data = fill_tensor(
      type, [&](std::span<std::byte> bytes) { convert(values, stored, bytes.data(), type.dtype, type.shape.count()); });
  return bind(Constant{}, {data});
}

double as_double(std::uint64_t bits, bool is_signed) {
  return is_signed ? static_cast<double>(static_cast<std::int64_t>(bits)) : static_cast<double>(bits);
}

}  // namespace

ArangeMaker& arange_maker() {
  thread_local ArangeMaker maker = nullptr;
  return maker;
}

Tensor from_integers(const std::vector<std::uint64_t>& bits, bool is_signed, const Type& type, Line line) {
  const CalledFrom caller({line, "from_values"});
  const auto too_large =
      std::ranges::find_if(bits, [&](std::uint64_t value) { return !is_signed && value >> 63 != 0; });
  if (too_large == bits.end()) return from_host(bits.data(), bits.size(), DType::i64, type, line);
  if (type.dtype == DType::i64) {
    fail_as_called("from_values",
                   text(*too_large, " is not a value of i64; for the same bits, convert it to std::int64_t"));
  }
  const std::vector<double> rounded(bits.begin(), bits.end());
  return from_values(rounded, type.shape, type.dtype);
}

Tensor full_of_integer(std::uint64_t bits, bool is_signed, const Type& type, Line line) {
  const CalledFrom caller({line, "full"});
  const double rounded = as_double(bits, is_signed);
  if (type.dtype != DType::i64 || std::abs(rounded) < 0x1p53) return full(type.shape, rounded, type.dtype);
  return broadcast_to(from_integers({bits}, is_signed, {type.dtype, {}}, line), type.shape);
}

}  // namespace detail

Tensor full(const Shape& shape, double value, DType dtype, Line line) {
  return detail::filled(shape, value, dtype, line);
}

Tensor zeros(const Shape& shape, DType dtype, Line line) { return detail::filled(shape, 0, dtype, line); }
Tensor ones(const Shape& shape, DType dtype, Line line) { return detail::filled(shape, 1, dtype, line); }
Tensor scalar(double value, DType dtype, Line line) { return detail::filled({}, value, dtype, line); }
Tensor zeros_like(const Tensor& x, Line line) { return detail::filled(x.shape(), 0, x.dtype(), line); }
Tensor ones_like(const Tensor& x, Line line) { return detail::filled(x.shape(), 1, x.dtype(), line); }

Tensor arange(std::int64_t count, DType dtype, Line line) {
  const detail::CalledFrom caller(line);
  if (const detail::ArangeMaker maker = detail::arange_maker()) return maker(count, dtype);
  std::vector<std::int64_t> values(Shape{count}.count());
  std::iota(values.begin(), values.end(), 0);
  return from_values(values, {count}, dtype, line);
}

Tensor from_values(std::initializer_list<double> values, const Shape& shape, DType dtype, Line line) {
  return detail::from_host(values.begin(), values.size(), DType::f64, {dtype, shape}, line);
}

Tensor from_values(std::span<const float> values, const Shape& shape, DType dtype, Line line) {
  return detail::from_host(values.data(), values.size(), DType::f32, {dtype, shape}, line);
}

Tensor from_values(std::span<const double> values, const Shape& shape, DType dtype, Line line) {
  return detail::from_host(values.data(), values.size(), DType::f64, {dtype, shape}, line);
}

Tensor from_values(std::span<const std::int64_t> values, const Shape& shape, DType dtype, Line line) {
  return detail::from_host(values.data(), values.size(), DType::i64, {dtype, shape}, line);
}

Tensor from_bytes(std::span<const std::byte> bytes, const Type& type, Line line) {
  const detail::CalledFrom caller(line);
  if (bytes.size() != type.bytes()) {
    detail::fail("from_bytes", detail::text(type, " takes ", type.bytes(), " bytes, not ", bytes.size()));
  }
  const Tensor data = detail::fill_tensor(type, [&](std::span<std::byte> target) {
    if (type.dtype == DType::boolean) {
      std::ranges::transform(bytes, target.begin(), [](std::byte value) { return std::min(value, std::byte{1}); });
    } else {
      std::ranges::copy(bytes, target.begin());
    }
  });
  return detail::bind(detail::Constant{}, {data});
}

Tensor cast(const Tensor& x, DType dtype, Line line) {
  return x.dtype() == dtype ? x : detail::bind(detail::Cast{dtype}, {x}, line);
}

}  // namespace lockstep
