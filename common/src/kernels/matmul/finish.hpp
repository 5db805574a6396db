#pragma once

#include <cstdint>

#include "kernels/matmul.hpp"
#include "kernels/relu.hpp"

namespace lockstep::detail::kernels {

/// Adds a pass over the [rows, columns] result of a kernel that cannot finish its own sums. An addend is input 2.
Kernel with_finish(Kernel kernel, Addend addend, FusedRelu relu, std::int64_t rows, std::int64_t columns);

}  // namespace lockstep::detail::kernels
