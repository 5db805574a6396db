#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/array_header.hpp"

namespace lockstep::io {

/// An array of which only the header has been read.
struct StoredArray {
  /// Its name in an archive, or empty.
  std::string member;
  ArrayHeader header;
  /// Its compressed size, or 0 if it is not compressed.
  std::uint64_t packed_bytes = 0;
  /// Exactly `header.value_bytes()`: in place, or unpacked anew at each call.
  std::function<SharedBytes()> load;
};

/// The arrays of an IDX or .npy file, plain or in gzip, or of an .npz archive. None for any other content.
std::vector<StoredArray> find_arrays(const SharedBytes& file);

}  // namespace lockstep::io
