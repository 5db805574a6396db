#pragma once

#include <cstdint>

namespace lockstep::detail::reference {

/// A row-major matrix whose stored rows are `stride` apart, or the transpose of one.
struct Factor {
  const double* data;
  std::int64_t stride;
  bool transposed = false;

  Factor from(std::int64_t row, std::int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride, transposed};
  }
};

/// Adds left [rows, depth] times right [depth, columns] to `sum`, on the calling thread.
void add_matmul(Factor left, Factor right, std::int64_t rows, std::int64_t depth, std::int64_t columns, double* sum,
                std::int64_t sum_stride);

}  // namespace lockstep::detail::reference
