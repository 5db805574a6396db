// Included once per Highway target, hence the toggling guard.
#if defined(LOCKSTEP_KERNELS_MATMUL_REGISTERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_MATMUL_REGISTERS_INL
#undef LOCKSTEP_KERNELS_MATMUL_REGISTERS_INL
#else
#define LOCKSTEP_KERNELS_MATMUL_REGISTERS_INL
#endif

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {

/// 6 x 4 sums fill 32 registers and 6 x 2 fill 16.
inline constexpr int most_vectors = HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && lanes > 1) ? 4 : 2;

/// Unrolled, so that an array indexed by `body(row, vector)` lives in registers. Sanitized builds save the time.
template <int Rows, int Vectors, class Body>
HWY_INLINE void for_each_sum(const Body& body) {
#if !HWY_IS_ASAN
#pragma GCC unroll 8
#endif
  for (int row = 0; row < Rows; ++row) {
#if !HWY_IS_ASAN
#pragma GCC unroll 4
#endif
    for (int vector = 0; vector < Vectors; ++vector) body(row, vector);
  }
}

/// Covers the rows with tiles of at most `most`, by calls of `tiles(height, first row, end)`.
template <class Tiles>
HWY_INLINE void for_each_height(std::int64_t rows, std::int64_t most, const Tiles& tiles) {
  std::int64_t rest = rows % most;
  // Two tiles of middle height hide the latency of their additions; a very low one does not.
  if (rest > 0 && rest < most / 2 && rows > most) rest += most;
  std::int64_t row = rows - rest;
  if (row > 0) tiles(most, 0, row);
  while (row < rows) {
    const std::int64_t height = rows - row > most ? rest / 2 : rows - row;
    tiles(height, row, row + height);
    row += height;
  }
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
