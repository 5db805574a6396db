#pragma once

#include "kernels/bf16/instructions.hpp"
#include "kernels/matmul/blocking.hpp"

// `Unit` is the CPU's tile unit, or an imitation. It has eight registers of 16 rows of 16 floats while it lives.
namespace lockstep::detail::kernels::amx {

/// Registers 0 to 3 hold sums, 4 and 5 the left operand, and 6 and 7 the right.
template <bool TwoDown, bool TwoAcross, class Unit>
void multiply_square(Unit& unit, const Bf16Panel& panel, std::int64_t row, std::int64_t tile, Upcoming& upcoming) {
  const auto for_each_sums = [&](const auto& visit) {
    float* const sums = panel.sums + row * panel_columns + tile * pair_columns;
    visit.template operator()<0>(sums);
    if constexpr (TwoAcross) visit.template operator()<1>(sums + pair_columns);
    if constexpr (TwoDown) visit.template operator()<2>(sums + row_unit * panel_columns);
    if constexpr (TwoDown && TwoAcross) visit.template operator()<3>(sums + row_unit * panel_columns + pair_columns);
  };
  for_each_sums([&]<int Sums>(const float* sums) {
    panel.carries ? unit.template load<Sums>(sums, panel_columns) : unit.template zero<Sums>();
  });
  for (std::int64_t pair = 0; 2 * pair < panel.depth; pair += chain_terms) {
    const float* const left = panel.left + row * panel.left_stride + pair;
    const float* const right = panel.right + tile * panel.tile_stride + pair * pair_columns;
    unit.template load<4>(left, panel.left_stride);
    unit.template load<6>(right, pair_columns);
    unit.template multiply<0, 4, 6>();
    if constexpr (TwoAcross) {
      unit.template load<7>(right + panel.tile_stride, pair_columns);
      unit.template multiply<1, 4, 7>();
    }
    if constexpr (TwoDown) {
      unit.template load<5>(left + row_unit * panel.left_stride, panel.left_stride);
      unit.template multiply<2, 5, 6>();
      if constexpr (TwoAcross) unit.template multiply<3, 5, 7>();
    }
    upcoming.step();
  }
  for_each_sums([&]<int Sums>(float* sums) { unit.template store<Sums>(sums, panel_columns); });
}

template <class Unit>
void multiply(const Bf16Panel& panel, Upcoming& upcoming) {
  Unit unit;
  upcoming.spread_over(divide_up(panel.tiles, 2) * divide_up(panel.rows, 2 * row_unit) * panel.chunks());
  for (std::int64_t tile = 0; tile < panel.tiles; tile += 2) {
    const bool two_across = tile + 1 < panel.tiles;
    for (std::int64_t row = 0; row < panel.rows; row += 2 * row_unit) {
      if (row + row_unit < panel.rows) {
        (two_across ? multiply_square<true, true, Unit> : multiply_square<true, false, Unit>)(unit, panel, row, tile,
                                                                                              upcoming);
      } else {
        (two_across ? multiply_square<false, true, Unit> : multiply_square<false, false, Unit>)(unit, panel, row, tile,
                                                                                                upcoming);
      }
    }
  }
}

template <class Unit>
inline constexpr Bf16Instructions instructions{"amx", Pairing::across_chains, Pairing::across_chains, multiply<Unit>};

}  // namespace lockstep::detail::kernels::amx
