// The f64 product. It shares no code with the f32 one, whose bugs it is there to show.
#include <algorithm>

#include "kernels/dispatch.hpp"
#include "reference/matmul.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/add_matmul.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::reference::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> tag;
constexpr std::int64_t lanes = hn::MaxLanes(tag);
constexpr int vectors = lanes == 8 ? 4 : 2;
constexpr std::int64_t panel_columns = vectors * lanes;
constexpr std::int64_t panel_depth = 96;
constexpr std::int64_t block_rows = 512;

/// A part of the right operand, filled up with zeros to its full width.
struct Panel {
  std::int64_t depth;
  std::int64_t columns;
  HWY_ALIGN double values[panel_depth][panel_columns];
};

template <int Rows>
void add_tile(Factor left, const Panel& panel, double* sum, std::int64_t sum_stride) {
  hn::Vec<decltype(tag)> sums[Rows][vectors];
#pragma GCC unroll 24
  for (int index = 0; index < Rows * vectors; ++index) sums[index / vectors][index % vectors] = hn::Zero(tag);
  const std::int64_t row_step = left.transposed ? 1 : left.stride;
  const std::int64_t term_step = left.transposed ? left.stride : 1;
  for (std::int64_t term = 0; term < panel.depth; ++term) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const auto factor = hn::Set(tag, left.data[row * row_step + term * term_step]);
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        sums[row][vector] = hn::MulAdd(factor, hn::Load(tag, panel.values[term] + vector * lanes), sums[row][vector]);
      }
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row, sum += sum_stride) {
    if (panel.columns == panel_columns) {
#pragma GCC unroll 4
      for (int vector = 0; vector < vectors; ++vector) {
        hn::StoreU(hn::Add(hn::LoadU(tag, sum + vector * lanes), sums[row][vector]), tag, sum + vector * lanes);
      }
      continue;
    }
    HWY_ALIGN double staged[panel_columns];
#pragma GCC unroll 4
    for (int vector = 0; vector < vectors; ++vector) hn::Store(sums[row][vector], tag, staged + vector * lanes);
#pragma omp simd
    for (std::int64_t column = 0; column < panel.columns; ++column) sum[column] += staged[column];
  }
}

void fill_panel(Factor right, Panel& panel) {
  for (std::int64_t term = 0; term < panel.depth; ++term) {
    if (!right.transposed && panel.columns == panel_columns) {
      std::copy_n(right.from(term, 0).data, panel_columns, panel.values[term]);
      continue;
    }
    for (std::int64_t column = 0; column < panel_columns; ++column) {
      panel.values[term][column] = column < panel.columns ? *right.from(term, column).data : 0;
    }
  }
}

}  // namespace

void add_blocks(Factor left, Factor right, std::int64_t rows, std::int64_t depth, std::int64_t columns, double* sum,
                std::int64_t sum_stride) {
  Panel panel;
  for (std::int64_t first = 0; first < rows; first += block_rows) {
    const std::int64_t end = std::min(first + block_rows, rows);
    for (std::int64_t term = 0; term < depth; term += panel_depth) {
      for (std::int64_t column = 0; column < columns; column += panel_columns) {
        panel.depth = std::min(panel_depth, depth - term);
        panel.columns = std::min(panel_columns, columns - column);
        fill_panel(right.from(term, column), panel);
        std::int64_t row = first;
        for (; row + 6 <= end; row += 6)
          add_tile<6>(left.from(row, term), panel, sum + row * sum_stride + column, sum_stride);
        for (; row + 2 <= end; row += 2)
          add_tile<2>(left.from(row, term), panel, sum + row * sum_stride + column, sum_stride);
        for (; row < end; ++row) add_tile<1>(left.from(row, term), panel, sum + row * sum_stride + column, sum_stride);
      }
    }
  }
}

}  // namespace lockstep::detail::reference::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::reference {

HWY_EXPORT(add_blocks);

void add_matmul(Factor left, Factor right, std::int64_t rows, std::int64_t depth, std::int64_t columns, double* sum,
                std::int64_t sum_stride) {
  LOCKSTEP_BEST(add_blocks)(left, right, rows, depth, columns, sum, sum_stride);
}

}  // namespace lockstep::detail::reference
#endif
