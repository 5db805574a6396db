#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

namespace lockstep::detail::kernels {

/// The floats in a cache line, and in the widest vector.
inline constexpr std::int64_t line_floats = 16;

/// How many floats a worker should stream through to be worth waking.
inline constexpr std::int64_t streaming_grain = 1 << 15;

/// A pass over this many floats is likely to find them in memory only, and prefetches this far ahead.
inline constexpr std::int64_t prefetched_floats = 4 << 20;
inline constexpr std::int64_t prefetch_distance = 1 << 13;

/// From this many floats on, an output would leave the caches before it is read.
inline constexpr std::int64_t uncached_floats = 6 << 20;

/// How many blocks of `size` it takes to cover `count`.
constexpr std::int64_t blocks_of(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

/// `count` floats, rounded up to whole cache lines.
constexpr std::int64_t whole_lines(std::int64_t count) { return blocks_of(count, line_floats) * line_floats; }

/// A single result as it is stored: see `canonical` in vector-inl.hpp.
inline float canonical_float(double value) {
  return std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : static_cast<float>(value);
}

}  // namespace lockstep::detail::kernels
