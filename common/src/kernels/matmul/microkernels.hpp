#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/relu.hpp"

namespace lockstep::detail::kernels {

/// The rows of the widest register tile.
inline constexpr int tile_rows = 6;

/// What is done to a finished sum, in this order. The bias has one value per column.
struct Finish {
  const float* bias = nullptr;
  FusedRelu relu;

  Finish from_column(std::int64_t column) const { return {bias == nullptr ? nullptr : bias + column, relu}; }
};

/// A matrix whose element (i, j) is data[rows[i] + columns[j]]. Two tables describe a plain matrix, its transpose, and
/// the patches of an image alike, so none of them is ever copied out.
struct Scattered {
  const float* data;
  const std::int64_t* rows;
  const std::int64_t* columns;
};

/// Memory that is wanted next, and is fetched while the arithmetic runs: `step` bytes further on each turn of the inner
/// loop.
struct Lookahead {
  std::uintptr_t address = 0;
  std::int64_t step = 0;
};

/// Spreads the fetching of `count` floats over `turns`.
inline Lookahead lookahead(const float* next, std::int64_t count, std::int64_t turns) {
  return {reinterpret_cast<std::uintptr_t>(next), std::min<std::int64_t>((count * 4 + turns) / (turns + 1), 64)};
}

/// result = finish(left * right + carried). Each sum starts at zero and adds in the order of the depth.
struct MatmulBlock {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  Scattered left;
  /// Each row is readable up to a whole number of vectors.
  const float* right;
  std::int64_t right_stride;
  float* result;
  const std::int64_t* result_rows;
  /// Laid out as the result, which it may be. Optional.
  const float* carried = nullptr;
  Finish finish;
  Lookahead* lookahead = nullptr;
  /// Whether the result bypasses the caches. Its rows must then be aligned to a vector.
  bool stream = false;
  /// Whether the kernel goes on to compute with the result, so that the bits of a NaN do not matter yet.
  bool intermediate = false;
  /// Whether the result is likely to be out of the caches. Each tile then asks for its own while it multiplies.
  bool fetches_result = false;
};

/// A row-major matrix whose stored rows are `stride` apart, or the transpose of one.
struct Strided {
  const float* data;
  std::int64_t stride;
  bool transposed = false;

  Strided from(std::int64_t row, std::int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride, transposed};
  }
};

/// result[result_rows[i] + j] = finish(sum over k of terms(i, k)[j]), for j below a small `width`. Up to three floats
/// past a term's end are read.
struct TermSum {
  std::int64_t rows;
  std::int64_t count;
  std::int64_t width;
  Scattered terms;
  float* result;
  const std::int64_t* result_rows;
  Finish finish;
};

/// The vector code of one instruction set.
struct Microkernels {
  /// Highway's bit for it.
  std::int64_t target;
  std::int64_t lanes;
  /// The columns of the widest register tile.
  std::int64_t panel;
  /// About how many turns of the inner loop a product takes.
  std::int64_t (*turns)(std::int64_t rows, std::int64_t depth, std::int64_t columns);
  void (*multiply)(const MatmulBlock& block);
  /// The same with no sum across columns: column j of the product reads the left operand j floats further on. Reads
  /// nothing past the last column, and neither looks ahead nor streams.
  void (*multiply_columns)(const MatmulBlock& block);
  /// Copies a matrix into rows `stride` apart, which it fills with zeros up to a whole number of vectors.
  void (*pack)(Strided from, std::int64_t rows, std::int64_t columns, float* to, std::int64_t stride);
  /// to[i * to_stride + j] = from[j * from_stride + i], for i below `rows` and j below `columns`.
  void (*transpose)(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns, float* to,
                    std::int64_t to_stride);
  /// result = finish(sums + carried), for one row. `carried` is optional, and either input may be the result.
  void (*finish_row)(const float* sums, const float* carried, const Finish& finish, std::int64_t count, float* result);
  void (*sum_terms)(const TermSum& sum);
};

/// For the best instruction set that is enabled now. Ask when preparing a kernel.
const Microkernels& microkernels();

/// 0, stride, 2 * stride, ...
inline std::vector<std::int64_t> multiples(std::int64_t stride, std::int64_t count) {
  std::vector<std::int64_t> offsets(count);
  for (std::int64_t index = 0; index < count; ++index) offsets[index] = index * stride;
  return offsets;
}

}  // namespace lockstep::detail::kernels
