#pragma once

#include "kernels/matmul.hpp"
#include "kernels/relu.hpp"

namespace lockstep::detail::kernels {

/// `matmul`, then a ReLU. It has no `for_reuse`, so its `run` may be wrapped.
Kernel blocked_matmul(const MatmulShape& shape, Addend addend, FusedRelu relu);

}  // namespace lockstep::detail::kernels
