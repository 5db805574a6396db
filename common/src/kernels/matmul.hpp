#pragma once

#include <cstdint>

#include "lockstep/detail/kernel.hpp"
#include "lockstep/kernels.hpp"

namespace lockstep::detail {

/// [batch, rows, depth] times [batch, depth, columns]. A transposed operand is stored with its last two axes swapped.
/// No extent is 0.
struct MatmulShape {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t depth = 1;
  std::int64_t columns = 1;
  bool transpose_left = false;
  bool transpose_right = false;
  MatmulPrecision precision = MatmulPrecision::f32;
};

/// A third input that is added to the finished product, with exactly the bits of a separate addition.
enum class Addend { none, row, matrix };

namespace kernels {

/// A kernel that runs inside a task must keep to that task's thread.
enum class Threads { all, one };

/// (left, right[, addend]) -> product. The product may overwrite a `matrix` addend.
Kernel matmul(const MatmulShape& shape, Addend addend);

}  // namespace kernels

namespace reference {

Kernel matmul(const MatmulShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
