#pragma once

#include <optional>

#include "io/formats/scalars.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::io {

/// What an IDX or .npy file says of the values that follow it.
struct ArrayHeader {
  Encoding encoding;
  Shape shape;
  /// Whether the first axis changes fastest.
  bool fortran_order = false;
  std::size_t header_bytes = 0;
  /// What it holds if that is no real numbers, such as text or records. They cannot be read.
  std::string unsupported;

  std::uint64_t value_bytes() const { return static_cast<std::uint64_t>(shape.count()) * size_of(encoding.scalar); }
  /// How many bytes apart neighbours lie on that axis.
  std::ptrdiff_t stride(int axis) const;
};

/// NumPy's own reader stops at 10,000 bytes.
inline constexpr std::size_t max_array_header_bytes = 16'384;

/// Whether the file starts as IDX or .npy does. Eight bytes decide it.
bool is_array(Bytes start);

/// `start` is a file for which `is_array` holds, or its first `max_array_header_bytes`.
ArrayHeader parse_array_header(Bytes start);

}  // namespace lockstep::io
