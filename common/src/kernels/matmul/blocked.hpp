#pragma once

#include "kernels/matmul.hpp"
#include "kernels/relu.hpp"

namespace lockstep::detail::kernels {

/// `matmul`, then a ReLU. It has no `for_reuse`, so its `run` may be wrapped.
Kernel blocked_matmul(const MatmulShape& shape, Addend addend, FusedRelu relu);

/// For a kernel that runs it many times on one right operand, and takes over its packing.
Kernel repeated_matmul(const MatmulShape& shape, Threads threads);

}  // namespace lockstep::detail::kernels
