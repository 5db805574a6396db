#pragma once

#include "core/float_environment.hpp"
#include "kernels/bf16/instructions.hpp"

// `Dot::add` is the instruction VDPBF16PS, or an imitation. Whoever wants the real one includes this for that target.
namespace lockstep::detail::kernels::avx512 {

using Lanes = float __attribute__((vector_size(64), aligned(4), may_alias));

/// A tile's sums stay in registers only if the loops over them are unrolled.
template <class Dot, int Rows, int Tiles>
void multiply_rows(const Bf16Panel& panel, std::int64_t row) {
  const std::int64_t pairs = (panel.depth + 1) / 2;
  Lanes earlier[Rows * Tiles] = {};
  for (std::int64_t pair = 0, chain = 0; pair < pairs || chain % 2 != 0; ++chain) {
    Lanes sums[Rows * Tiles] = {};
    for (; pair < pairs && pair < (chain + 1) * chain_terms / 2; ++pair) {
#pragma GCC unroll 24
      for (int sum = 0; sum < Rows * Tiles; ++sum) {
        Dot::add(sums[sum], panel.left + (row + sum / Tiles) * panel.left_stride + pair,
                 panel.right + sum % Tiles * panel.tile_stride + pair * pair_columns);
      }
    }
#pragma GCC unroll 24
    for (int sum = 0; sum < Rows * Tiles; ++sum) {
      auto* total =
          reinterpret_cast<Lanes*>(panel.sums + (row + sum / Tiles) * panel_columns + sum % Tiles * pair_columns);
      if (chain % 2 == 0) {
        earlier[sum] = sums[sum];
      } else if (chain > 1 || panel.carries) {
        *total += earlier[sum] + sums[sum];
      } else {
        *total = earlier[sum] + sums[sum];
      }
    }
  }
}

template <class Dot, int Tiles = panel_columns / pair_columns>
void multiply(const Bf16Panel& given) {
  if constexpr (Tiles > 1) {
    if (given.tiles < Tiles) return multiply<Dot, Tiles - 1>(given);
  }
  const FlushedFloats floats;
  const Bf16Panel panel = given;
  std::int64_t row = 0;
  for (; row + tile_rows <= panel.rows; row += tile_rows) multiply_rows<Dot, tile_rows, Tiles>(panel, row);
  for (; row + 2 <= panel.rows; row += 2) multiply_rows<Dot, 2, Tiles>(panel, row);
  if (row < panel.rows) multiply_rows<Dot, 1, Tiles>(panel, row);
}

template <class Dot>
inline constexpr Bf16Instructions instructions{"avx512-bf16", Pairing::along_chain, Pairing::along_chain,
                                               multiply<Dot>};

}  // namespace lockstep::detail::kernels::avx512
