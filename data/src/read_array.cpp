#include "formats/arrays.hpp"
#include "io/mapped_file.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/io/arrays.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace {

template <class Value>
Tensor decoded(const io::Encoding& encoding, io::Bytes stored, const Type& type) {
  return detail::fill_tensor(type, [&](std::span<std::byte> bytes) {
    io::decode(encoding, stored.data(), static_cast<std::ptrdiff_t>(io::size_of(encoding.scalar)),
               std::span(reinterpret_cast<Value*>(bytes.data()), bytes.size() / sizeof(Value)));
  });
}

}  // namespace

Tensor read_array(const std::filesystem::path& path) {
  return io::about(path.native(), [&] {
    const std::vector<io::StoredArray> arrays = io::find_arrays(io::map_file(path));
    if (arrays.size() != 1) io::refuse(arrays.empty() ? "is no .npy or IDX file" : "holds several arrays, not one");
    const io::ArrayHeader& header = arrays[0].header;
    const io::SharedBytes stored = arrays[0].load();
    // Fortran's order is C's with the axes reversed.
    Shape shape;
    Axes order;
    for (int axis = 0; axis < header.shape.rank(); ++axis) {
      order.push_back(header.fortran_order ? header.shape.rank() - 1 - axis : axis);
      shape.push_back(header.shape[static_cast<int>(order[axis])]);
    }
    const io::Scalar scalar = header.encoding.scalar;
    Tensor values = scalar == io::Scalar::f64 ? decoded<double>(header.encoding, stored.bytes, {DType::f64, shape})
                    : io::is_floating(scalar)
                        ? decoded<float>(header.encoding, stored.bytes, {DType::f32, shape})
                        : decoded<std::int64_t>(header.encoding, stored.bytes, {DType::i64, shape});
    if (scalar == io::Scalar::boolean) values = cast(values, DType::boolean);
    return header.fortran_order ? transpose(values, order) : values;
  });
}

}  // namespace lockstep
