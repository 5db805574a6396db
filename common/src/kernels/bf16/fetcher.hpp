#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {

/// Brings a matrix into the second-level cache piece by piece, while the arithmetic runs. The hardware does not foresee
/// short runs that lie pages apart.
class Fetcher {
 public:
  Fetcher() = default;
  Fetcher(const float* corner, std::int64_t stride, std::int64_t rows, std::int64_t columns)
      : corner_(reinterpret_cast<std::uintptr_t>(corner)),
        stride_(float_bytes(stride)),
        rows_(rows),
        pieces_(rows * divide_up(columns, piece)) {}

  /// So that about so many calls of `step` finish it.
  void spread_over(std::int64_t steps) { share_ = pieces_ == 0 ? 0 : divide_up(pieces_, steps); }

  __attribute__((always_inline)) void step() {
    for (std::int64_t count = std::min(share_, pieces_); count > 0; --count, --pieces_) {
#pragma GCC unroll 4
      for (std::int64_t at = 0; at < piece; at += line) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): any address
        __builtin_prefetch(reinterpret_cast<const void*>(corner_ + row_ * stride_ + float_bytes(at)), 0, 2);
      }
      if (++row_ < rows_) continue;
      row_ = 0;
      corner_ += float_bytes(piece);
    }
  }

 private:
  static constexpr std::int64_t piece = 4 * line;

  std::uintptr_t corner_ = 0;
  std::size_t stride_ = 0;
  std::int64_t rows_ = 0, row_ = 0, pieces_ = 0, share_ = 0;
};

/// What a panel's multiplication is followed by: writing its result, and reading the next right operand.
struct Upcoming {
  Fetcher result, right;

  void spread_over(std::int64_t steps) {
    result.spread_over(steps);
    right.spread_over(steps);
  }
  __attribute__((always_inline)) void step() {
    result.step();
    right.step();
  }
};

}  // namespace lockstep::detail::kernels
