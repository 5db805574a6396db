#include "lockstep/printing.hpp"

#include <ostream>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep {
namespace {

void print_element(std::ostream& stream, const detail::TensorData& data, std::int64_t index) {
  const std::byte* const values = data.buffer->data();
  switch (data.type.dtype) {
    case DType::f32: stream << reinterpret_cast<const float*>(values)[index]; break;
    case DType::f64: stream << reinterpret_cast<const double*>(values)[index]; break;
    case DType::i64: stream << reinterpret_cast<const std::int64_t*>(values)[index]; break;
    case DType::boolean: stream << (values[index] == std::byte{0} ? "false" : "true"); break;
  }
}

/// The part of the tensor that the axes before `axis` number as `block`.
void print_block(std::ostream& stream, const detail::TensorData& data, int axis, std::int64_t block) {
  constexpr std::int64_t most_shown_whole = 1000;
  constexpr std::int64_t edge = 3;
  const Shape& shape = data.type.shape;
  if (axis == shape.rank()) return print_element(stream, data, block);
  const std::string separator = axis + 1 == shape.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  const bool shortened = shape.count() > most_shown_whole && shape[axis] > 2 * edge;
  stream << '[';
  for (std::int64_t index = 0; index < shape[axis]; ++index) {
    if (index > 0) stream << separator;
    if (shortened && index == edge) {
      stream << "..." << separator;
      index = shape[axis] - edge;
    }
    print_block(stream, data, axis + 1, block * shape[axis] + index);
  }
  stream << ']';
}

}  // namespace

void detail::print(std::ostream& stream, const Tensor& tensor) {
  if (!tensor.defined() || data_of(tensor).buffer == nullptr) {
    stream << to_string(tensor);
  } else if (tensor.count() == 0) {
    stream << tensor.type() << " []";
  } else {
    stream << tensor.type() << (tensor.rank() > 1 ? '\n' : ' ');
    print_block(stream, data_of(tensor), 0, 0);
  }
}

void detail::print(std::ostream& stream, const Variable& variable) {
  if (variable.defined()) stream << variable.path() << ": ";
  stream << (variable.defined() ? variable.value() : Tensor());
}

void detail::print(std::ostream& stream, const Shape& shape) { stream << to_string(shape); }
void detail::print(std::ostream& stream, const Type& type) { stream << to_string(type); }
void detail::print(std::ostream& stream, DType dtype) { stream << to_string(dtype); }

}  // namespace lockstep
