#pragma once

#include "core/float_environment.hpp"
#include "kernels/bf16/instructions.hpp"

// `Dot::add` is the instruction VDPBF16PS, or an imitation. Whoever wants the real one includes this for that target.
namespace lockstep::detail::kernels::avx512 {

using Lanes = float __attribute__((vector_size(64), aligned(4), may_alias));

/// Adds a chain of `Rows` rows to zero. The sums stay in registers only if the loops over them are unrolled.
template <class Dot, int Rows, int Tiles>
__attribute__((always_inline)) inline void sum_chain(const Bf16Panel& panel, const float*& left, const float*& right,
                                                     Lanes (&sums)[Rows * Tiles]) {
#pragma GCC unroll 24
  for (Lanes& sum : sums) sum = Lanes{};
#pragma GCC unroll 1
  for (std::int64_t pair = 0; pair < chain_terms / 2; ++pair, ++left, right += pair_columns) {
#pragma GCC unroll 24
    for (int sum = 0; sum < Rows * Tiles; ++sum)
      Dot::add(sums[sum], left + sum / Tiles * panel.left_stride, right + sum % Tiles * panel.tile_stride);
  }
}

/// Takes `Rows` rows at a time from `row` on, and returns where it has stopped.
template <class Dot, int Rows, int Tiles>
std::int64_t multiply_rows(const Bf16Panel& given, std::int64_t row, Upcoming& upcoming) {
  const Bf16Panel panel = given;
  alignas(buffer_alignment) Lanes waiting[Rows * Tiles];
  Lanes* earlier = waiting;
  // Or the compiler gives a chunk's first chain registers that the second needs.
  asm("" : "+r"(earlier) : : "memory");
  for (; row + Rows <= panel.rows; row += Rows) {
    const float* left = panel.left + row * panel.left_stride;
    const float* right = panel.right;
    for (std::int64_t chunk = 0; chunk < panel.chunks(); ++chunk) {
      Lanes sums[Rows * Tiles];
      sum_chain<Dot, Rows, Tiles>(panel, left, right, sums);
#pragma GCC unroll 24
      for (int sum = 0; sum < Rows * Tiles; ++sum) earlier[sum] = sums[sum];
      upcoming.step();
      sum_chain<Dot, Rows, Tiles>(panel, left, right, sums);
      const bool carries = chunk > 0 || panel.carries;
#pragma GCC unroll 24
      for (int sum = 0; sum < Rows * Tiles; ++sum) {
        auto* total =
            reinterpret_cast<Lanes*>(panel.sums + (row + sum / Tiles) * panel_columns + sum % Tiles * pair_columns);
        *total = carries ? *total + (earlier[sum] + sums[sum]) : earlier[sum] + sums[sum];
      }
    }
  }
  return row;
}

template <class Dot, int Tiles = panel_columns / pair_columns>
void multiply(const Bf16Panel& panel, Upcoming& upcoming) {
  if constexpr (Tiles > 1) {
    if (panel.tiles < Tiles) return multiply<Dot, Tiles - 1>(panel, upcoming);
  }
  const FlushedFloats floats;
  upcoming.spread_over(divide_up(panel.rows, tile_rows) * panel.chunks());
  // Two rows have too few sums to hide the instruction's latency, so eight are taken as four and four.
  Bf16Panel most = panel;
  if (panel.rows > tile_rows && panel.rows % tile_rows == 2) most.rows -= 8;
  std::int64_t row = multiply_rows<Dot, tile_rows, Tiles>(most, 0, upcoming);
  row = multiply_rows<Dot, 4, Tiles>(panel, row, upcoming);
  row = multiply_rows<Dot, 2, Tiles>(panel, row, upcoming);
  multiply_rows<Dot, 1, Tiles>(panel, row, upcoming);
}

template <class Dot>
inline constexpr Bf16Instructions instructions{"avx512-bf16", Pairing::along_chain, Pairing::along_chain,
                                               multiply<Dot>};

}  // namespace lockstep::detail::kernels::avx512
