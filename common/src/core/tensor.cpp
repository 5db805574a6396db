#include "lockstep/tensor.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/conversion.hpp"
#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/loop.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep {
namespace detail {
namespace {

constexpr std::string_view undefined = "the tensor is not defined: nothing was ever assigned to it";

void require_in_scope(const Tensor& tensor, std::string_view op) {
  if (!tensor.defined()) fail(op, undefined);
  const std::uint64_t step = data_of(tensor).step;
  if (step != 0 && step != context().step) {
    fail(op,
         "the tensor was made inside a step and is used outside that call; keep state between calls in a Variable, "
         "or return the tensor from the step and use the result");
  }
  if (const std::uint64_t round = data_of(tensor).round; round != 0 && !is_open(&OpenRound::number, round)) {
    fail(op,
         "the tensor was made inside the body of a loop or branch, and is used outside that round; return it from the "
         "body as part of the state or the output");
  }
}

std::span<const std::byte> host_bytes(const Tensor& tensor, std::string_view reader) {
  require_usable(tensor, reader);
  const TensorData& data = data_of(tensor);
  if (data.buffer == nullptr) {
    throw ValueUnknown(error_at(
        reader,
        "a value cannot be read on the host while a step is traced, since the plan will run without this code; "
        "branch with `cond` or `where`, loop with `while_loop` or `scan`, or return the value from the step"));
  }
  return {data.buffer->data(), data.type.bytes()};
}

}  // namespace

TensorData& data_of(const Tensor& tensor) {
  if (!tensor.defined()) throw Error(std::string(undefined));
  return *TensorAccess::of(tensor);
}

Tensor make_tensor(const Type& type, std::shared_ptr<Buffer> buffer, std::uint64_t step) {
  static std::atomic<std::uint64_t> tensors_made{0};
  const OpenRound* round = step == 0 ? nullptr : context().round;
  Tensor tensor;
  TensorAccess::of(tensor) = std::make_shared<TensorData>(TensorData{.type = type,
                                                                     .buffer = std::move(buffer),
                                                                     .identity = ++tensors_made,
                                                                     .step = step,
                                                                     .round = round == nullptr ? 0 : round->number});
  return tensor;
}

Tensor fill_tensor(const Type& type, const std::function<void(std::span<std::byte>)>& fill) {
  auto buffer = std::make_shared<Buffer>(type.bytes());
  fill({buffer->data(), buffer->size()});
  return make_tensor(type, std::move(buffer), 0);
}

void require_usable(const Tensor& tensor, std::string_view op) {
  require_in_scope(tensor, op);
  const TensorData& data = data_of(tensor);
  if (data.buffer == nullptr && data.symbol < 0) fail(op, "a gradient rule reads a value that its op does not keep");
}

}  // namespace detail

const Type& Tensor::type() const { return detail::data_of(*this).type; }

std::int64_t Tensor::dim(int axis, Line line) const {
  if (axis < -rank() || axis >= rank()) {
    const detail::CalledFrom caller(line);
    detail::fail("dim", detail::text("shape ", shape(), " has no axis ", axis));
  }
  return shape()[axis < 0 ? axis + rank() : axis];
}

double Tensor::item(Line line) const {
  const detail::CalledFrom caller(line);
  const std::span<const std::byte> stored = detail::host_bytes(*this, "item");
  if (count() != 1) detail::fail("item", detail::text("needs one element, but the shape is ", shape()));
  double value = 0;
  detail::convert(stored.data(), dtype(), &value, DType::f64, 1);
  return value;
}

std::vector<double> Tensor::to_vector(Line line) const {
  const detail::CalledFrom caller(line);
  const std::span<const std::byte> stored = detail::host_bytes(*this, "to_vector");
  auto result = detail::allocating("to_vector", [&] { return std::vector<double>(count()); });
  detail::convert(stored.data(), dtype(), result.data(), DType::f64, count());
  return result;
}

std::span<const std::byte> Tensor::bytes_as(DType wanted, Line line) const {
  const detail::CalledFrom caller(line);
  const std::span<const std::byte> stored = detail::host_bytes(*this, "values");
  if (wanted != dtype()) detail::fail("values", detail::text("the tensor holds ", dtype(), ", not ", wanted));
  return stored;
}

bool same_bits(const Tensor& left, const Tensor& right, Line line) {
  if (left.type() != right.type()) return false;
  return std::memcmp(left.bytes(line).data(), right.bytes(line).data(), left.type().bytes()) == 0;
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  const detail::TensorData& data = detail::data_of(tensor);
  if (data.buffer == nullptr) return to_string(data.type) + " (traced)";
  const std::int64_t shown = std::min<std::int64_t>(tensor.count(), 8);
  const auto listed = [&](auto values, DType dtype) {
    detail::convert(data.buffer->data(), tensor.dtype(), values.data(), dtype, shown);
    return detail::text(data.type, " {", detail::join(values), shown < tensor.count() ? ", ...}" : "}");
  };
  return tensor.dtype() == DType::i64 ? listed(std::vector<std::int64_t>(shown), DType::i64)
                                      : listed(std::vector<double>(shown), DType::f64);
}

}  // namespace lockstep
