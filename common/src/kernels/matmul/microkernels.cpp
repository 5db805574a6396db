#include "kernels/matmul/microkernels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/dispatch.hpp"
#include "kernels/matmul/blocking.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/microkernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/matmul/finish-inl.hpp"
#include "kernels/matmul/registers-inl.hpp"
#include "kernels/memory-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t panel = most_vectors * lanes;
/// Narrower tiles get more rows, as far as their pointers fit the integer registers.
constexpr int rows_for(int vectors) { return vectors == most_vectors ? tile_rows : 8; }

void finish_row(const float* sums, const float* carried, const Finish& finish, std::int64_t count, float* result) {
  for_each_vector(count, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    Floats value = access.load(sums + index);
    if (carried != nullptr) value = hn::Add(value, access.load(carried + index));
    access.store(finished(value, finish, index, access), result + index);
  });
}

HWY_NOINLINE void store_ragged(const MatmulBlock& block, std::int64_t column, const float* sums, std::int64_t stride,
                               const std::int64_t* offsets, int rows) {
  for (int row = 0; row < rows; ++row) {
    const std::int64_t offset = offsets[row] + column;
    finish_row(sums + row * stride, block.carried == nullptr ? nullptr : block.carried + offset,
               block.finish.from_column(column), block.columns - column, block.result + offset);
  }
}

template <int Rows, int Vectors>
HWY_INLINE void store_tile(const MatmulBlock& block, std::int64_t column, Floats (&sums)[Rows][Vectors],
                           const std::int64_t* offsets) {
  if (block.columns - column < Vectors * lanes) {
    float staged[Rows][Vectors * lanes];
    for_each_sum<Rows, Vectors>([&](int i, int j)
                                    LOCKSTEP_LAMBDA { Whole{}.store(sums[i][j], staged[i] + j * lanes); });
    return store_ragged(block, column, staged[0], Vectors * lanes, offsets, Rows);
  }
  if (block.carried != nullptr) {
    const float* carried = block.carried + column;
    for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA {
      sums[i][j] = hn::Add(sums[i][j], Whole{}.load(carried + offsets[i] + j * lanes));
    });
  }
  if (block.finish.bias != nullptr) {
    const float* bias = block.finish.bias + column;
    for_each_sum<Rows, Vectors>(
        [&](int i, int j) LOCKSTEP_LAMBDA { sums[i][j] = hn::Add(sums[i][j], Whole{}.load(bias + j * lanes)); });
  }
  if (block.finish.relu) {
    const float slope = *block.finish.relu;
    if (slope == 0) {
      for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA { sums[i][j] = relu(float_tag, sums[i][j], 0); });
    } else {
      for_each_sum<Rows, Vectors>([&](int i, int j)
                                      LOCKSTEP_LAMBDA { sums[i][j] = relu(float_tag, sums[i][j], slope); });
    }
  }
  if (!block.intermediate) {
    for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA { sums[i][j] = canonical(sums[i][j]); });
  }
  float* rows[Rows];
  for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA { rows[i] = block.result + column + offsets[i]; });
  if (block.stream) {
    for_each_sum<Rows, Vectors>([&](int i, int j)
                                    LOCKSTEP_LAMBDA { hn::Stream(sums[i][j], float_tag, rows[i] + j * lanes); });
  } else {
    for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA { Whole{}.store(sums[i][j], rows[i] + j * lanes); });
  }
}

/// The rows [first, end), a multiple of `Rows`, of at most `Vectors` vectors of columns from `column` on.
template <int Rows, int Vectors>
void multiply_tiles(const MatmulBlock& block, std::int64_t column, std::int64_t first, std::int64_t end) {
  Lookahead idle{reinterpret_cast<std::uintptr_t>(&block), 0};
  Lookahead& lookahead = block.lookahead == nullptr ? idle : *block.lookahead;
  auto [ahead, ahead_step] = lookahead;
  for (; first < end; first += Rows) {
    const float* left[Rows];
    Floats sums[Rows][Vectors];
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA {
      left[i] = block.left.data + block.left.rows[first + i];
      // Or the compiler adds the common base again for every element.
      asm("" : "+r"(left[i]));
    });
    for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA { sums[i][j] = hn::Zero(float_tag); });
    if (block.fetches_result) {
      const float* touched = (block.carried != nullptr ? block.carried : block.result) + column;
      for_each_sum<Rows, 1>([&](int i, int)
                                LOCKSTEP_LAMBDA { prefetch(touched + block.result_rows[first + i], Vectors * lanes); });
    }
    const float* right = block.right + column;
    const auto update = [&](std::int64_t offset) LOCKSTEP_LAMBDA {
      Floats factors[Vectors];
      for_each_sum<1, Vectors>([&](int, int j) LOCKSTEP_LAMBDA { factors[j] = Whole{}.load(right + j * lanes); });
      for_each_sum<Rows, Vectors>(
          [&](int i, int j) LOCKSTEP_LAMBDA { sums[i][j] = mul_add(splat(left[i][offset]), factors[j], sums[i][j]); });
      right += block.right_stride;
    };
    const std::int64_t* offset = block.left.columns;
    for (const std::int64_t* const last = offset + block.depth / 2 * 2; offset != last; offset += 2) {
      update(offset[0]);
      update(offset[1]);
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr): any address
      ahead += ahead_step;
    }
    if (block.depth % 2 != 0) update(*offset);
    store_tile(block, column, sums, block.result_rows + first);
  }
  lookahead.address = ahead;
}

template <int Vectors, int... Index>
constexpr auto tile_functions(std::integer_sequence<int, Index...> /*rows*/) {
  return std::array{&multiply_tiles<Index + 1, Vectors>...};
}

template <int Vectors = most_vectors>
void multiply_panel(const MatmulBlock& block, std::int64_t column) {
  if constexpr (Vectors > 1) {
    if (block.columns - column <= (Vectors - 1) * lanes) return multiply_panel<Vectors - 1>(block, column);
  }
  constexpr int most = rows_for(Vectors);
  static constexpr auto with_rows = tile_functions<Vectors>(std::make_integer_sequence<int, most>());
  for_each_height(block.rows, most, [&](std::int64_t height, std::int64_t first, std::int64_t end) {
    with_rows[height - 1](block, column, first, end);
  });
}

void multiply(const MatmulBlock& block) {
  for (std::int64_t column = 0; column < block.columns; column += panel) multiply_panel(block, column);
  if (block.stream) hwy::FlushStream();
}

std::int64_t turns(std::int64_t rows, std::int64_t depth, std::int64_t columns) {
  const std::int64_t vectors = divide_up(columns, lanes);
  const std::int64_t narrow = vectors % most_vectors == 0 ? 0 : divide_up(rows, rows_for(1));
  return std::max<std::int64_t>(depth / 2, 1) *
         (vectors / most_vectors * divide_up(rows, rows_for(most_vectors)) + narrow);
}

template <int Rows>
HWY_INLINE void multiply_column_rows(const MatmulBlock& block, std::int64_t first) {
  for_each_vector(block.columns, [&](std::int64_t column, auto access) LOCKSTEP_LAMBDA {
    const float* left[Rows];
    Floats sums[Rows];
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA {
      left[i] = block.left.data + block.left.rows[first + i] + column;
      sums[i] = hn::Zero(float_tag);
    });
    for (std::int64_t k = 0; k < block.depth; ++k) {
      const Floats factor = access.load(block.right + k * block.right_stride + column);
      for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA {
        sums[i] = mul_add(access.load(left[i] + block.left.columns[k]), factor, sums[i]);
      });
    }
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA {
      const std::int64_t offset = block.result_rows[first + i] + column;
      if (block.carried != nullptr) sums[i] = hn::Add(sums[i], access.load(block.carried + offset));
      access.store(finished(sums[i], block.finish, column, access), block.result + offset);
    });
  });
}

void multiply_columns(const MatmulBlock& block) {
  constexpr int together = 8;
  std::int64_t row = 0;
  for (; row + together <= block.rows; row += together) multiply_column_rows<together>(block, row);
  for (; row < block.rows; ++row) multiply_column_rows<1>(block, row);
}

using QuadTag = hn::CappedTag<float, 4>;
constexpr QuadTag quad_tag;
constexpr std::int64_t quad = hn::MaxLanes(quad_tag);

/// No wider, since more rows that lie whole pages apart would not fit one set of the first-level cache.
using BandTag = hn::CappedTag<float, 8>;
constexpr std::int64_t band = hn::MaxLanes(BandTag{});

/// Takes a quad from as many rows as `Tag` has lanes.
template <class Tag>
HWY_INLINE void transpose_quads([[maybe_unused]] Tag tag, const float* from, [[maybe_unused]] std::int64_t from_stride,
                                float* to, [[maybe_unused]] std::int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  *to = *from;
#else
  const auto row = [&](int index) LOCKSTEP_LAMBDA {
    const auto first = hn::LoadU(quad_tag, from + index * from_stride);
    if constexpr (hn::MaxLanes(Tag{}) > quad) {
      return hn::Combine(tag, hn::LoadU(quad_tag, from + (index + quad) * from_stride), first);
    } else {
      return first;
    }
  };
  const auto even_low = hn::InterleaveLower(tag, row(0), row(2));
  const auto even_high = hn::InterleaveUpper(tag, row(0), row(2));
  const auto odd_low = hn::InterleaveLower(tag, row(1), row(3));
  const auto odd_high = hn::InterleaveUpper(tag, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(tag, even_low, odd_low), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, even_low, odd_low), tag, to + to_stride);
  hn::StoreU(hn::InterleaveLower(tag, even_high, odd_high), tag, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(tag, even_high, odd_high), tag, to + 3 * to_stride);
#endif
}

void transpose(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, float* to,
               std::int64_t stride) {
  const std::int64_t whole_rows = rows / quad * quad;
  const std::int64_t whole_columns = columns / quad * quad;
  std::int64_t left = 0;
  for (; left + band <= columns; left += band) {
    const float* const source = from + left * from_stride;
    // The next band is fetched meanwhile: the hardware does not foresee short runs that lie pages apart.
    const std::uintptr_t next = reinterpret_cast<std::uintptr_t>(source) + float_bytes(band * from_stride);
    for (std::int64_t i = 0; i < whole_rows; i += quad) {
      if (i % line == 0) {
        for_each_sum<band, 1>([&](int j, int) LOCKSTEP_LAMBDA {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): any address
          __builtin_prefetch(reinterpret_cast<const void*>(next + float_bytes(j * from_stride + i)), 0, 2);
        });
      }
      transpose_quads(BandTag{}, source + i, from_stride, to + i * stride + left, stride);
    }
  }
  for (std::int64_t i = 0; left < whole_columns && i < whole_rows; i += quad) {
    transpose_quads(quad_tag, from + left * from_stride + i, from_stride, to + i * stride + left, stride);
  }
  for (std::int64_t j = 0; j < columns; ++j) {
    for (std::int64_t i = j < whole_columns ? whole_rows : 0; i < rows; ++i) {
      to[i * stride + j] = from[j * from_stride + i];
    }
  }
}

void pack(Strided from, std::int64_t rows, std::int64_t columns, float* to, std::int64_t stride) {
  if (from.transposed) {
    if (columns % lanes != 0) {
      for (std::int64_t i = 0; i < rows; ++i) {
        Whole{}.store(hn::Zero(float_tag), to + i * stride + columns / lanes * lanes);
      }
    }
    return transpose(from.data, from.stride, rows, columns, to, stride);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    // The hardware does not foresee short runs that lie pages apart.
    const float* later = from.data + std::min(row + 8, rows - 1) * from.stride;
    for_each_vector(columns, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      __builtin_prefetch(later + index);
      Whole{}.store(access.load(from.data + row * from.stride + index), to + row * stride + index);
    });
  }
}

template <int Rows>
HWY_INLINE void sum_term_rows(const TermSum& sum, std::int64_t first, std::int64_t column, hn::Vec<QuadTag> bias) {
  hn::Vec<QuadTag> sums[Rows];
  for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA { sums[i] = hn::Zero(quad_tag); });
  for (std::int64_t term = 0; term < sum.count; ++term) {
    const float* terms = sum.terms.data + sum.terms.columns[term] + column;
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA {
      sums[i] = hn::Add(sums[i], hn::LoadU(quad_tag, terms + sum.terms.rows[first + i]));
    });
  }
  if (sum.finish.bias != nullptr)
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA { sums[i] = hn::Add(sums[i], bias); });
  if (sum.finish.relu)
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA { sums[i] = relu(quad_tag, sums[i], *sum.finish.relu); });
  const std::int64_t width = sum.width - column;
  for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA {
    float staged[quad];
    hn::StoreU(canonical(sums[i]), quad_tag, staged);
    float* result = sum.result + sum.result_rows[first + i] + column;
    for_each_sum<1, quad>([&](int, int j) LOCKSTEP_LAMBDA {
      if (j < width) result[j] = staged[j];
    });
  });
}

void sum_terms(const TermSum& sum) {
  constexpr int together = 8;
  for (std::int64_t column = 0; column < sum.width; column += quad) {
    float bias[quad] = {};
    if (sum.finish.bias != nullptr) std::copy_n(sum.finish.bias + column, std::min(quad, sum.width - column), bias);
    std::int64_t row = 0;
    for (; row + together <= sum.rows; row += together) {
      sum_term_rows<together>(sum, row, column, hn::LoadU(quad_tag, bias));
    }
    for (; row < sum.rows; ++row) sum_term_rows<1>(sum, row, column, hn::LoadU(quad_tag, bias));
  }
}

const Microkernels* target_microkernels() {
  static constexpr Microkernels table{HWY_TARGET,       lanes, panel,     turns,      multiply,
                                      multiply_columns, pack,  transpose, finish_row, sum_terms};
  return &table;
}

}  // namespace
}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(target_microkernels);

const Microkernels& microkernels() { return *LOCKSTEP_BEST(target_microkernels)(); }

}  // namespace lockstep::detail::kernels
#endif
