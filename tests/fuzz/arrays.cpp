#include "formats/arrays.hpp"

#include "fuzz/target.hpp"

namespace lockstep::io {

/// Whatever loads must have all its values where the strides say.
void fuzz(Bytes input) {
  for (const StoredArray& array : find_arrays({nullptr, input})) {
    const ArrayHeader& header = array.header;
    const SharedBytes values = array.load();
    require(values.bytes.size() == header.value_bytes());
    if (values.bytes.empty()) continue;
    const std::byte* corner = values.bytes.data();
    for (int axis = 0; axis < header.shape.rank(); ++axis) {
      std::vector<double> edge(static_cast<std::size_t>(header.shape[axis]));
      decode<double>(header.encoding, corner, header.stride(axis), edge);
      corner += (header.shape[axis] - 1) * header.stride(axis);
    }
    require(corner + size_of(header.encoding.scalar) == std::to_address(values.bytes.end()));
  }
}

}  // namespace lockstep::io
