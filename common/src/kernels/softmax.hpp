#pragma once

#include <cstdint>

#include "lockstep/detail/kernel.hpp"

namespace lockstep::detail {

/// Along the columns of [rows, columns]. An input of minus infinity gets probability 0, even if its whole row is.
struct SoftmaxShape {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

namespace kernels {

Kernel softmax(const SoftmaxShape& shape, bool logarithm);
/// (dy, y) -> y * (dy - sum(dy * y))
Kernel softmax_gradient(const SoftmaxShape& shape);
/// (x, i64 labels) -> (losses, [rows, 2]: what the softmax subtracts, and its factor). Refuses a label that is no
/// column.
Kernel cross_entropy(const SoftmaxShape& shape);
/// (x, labels, the losses' gradient, the second output above) -> dx
Kernel cross_entropy_gradient(const SoftmaxShape& shape);

}  // namespace kernels

namespace reference {

Kernel softmax(const SoftmaxShape& shape, bool logarithm);
Kernel softmax_gradient(const SoftmaxShape& shape);
Kernel cross_entropy(const SoftmaxShape& shape);
Kernel cross_entropy_gradient(const SoftmaxShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
