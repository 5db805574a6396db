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

}  // namespace kernels

namespace reference {

Kernel softmax(const SoftmaxShape& shape, bool logarithm);
Kernel softmax_gradient(const SoftmaxShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
