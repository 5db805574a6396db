#pragma once

#include <cstdint>

#include "lockstep/detail/kernel.hpp"
#include "lockstep/detail/updates.hpp"

namespace lockstep::detail {

/// (weight, m, v, i64 step, gradient, scalar rate) -> (weight, m, v, step + 1), each of which may overwrite its input.
namespace kernels {

/// Stores a denormal weight or moment as zero: it would slow every later step.
Kernel adam(const AdamSettings& settings, std::int64_t count);
/// The same bits, for the gradient that `scatter_add` would make for a [rows, width] table, which is never stored. Its
/// [count, width] values stand in the gradient's place, and its indices, all in range, are a further input.
Kernel sparse_adam(const AdamSettings& settings, std::int64_t rows, std::int64_t width, std::int64_t count);

}  // namespace kernels

namespace reference {

Kernel adam(const AdamSettings& settings, std::int64_t count);

}  // namespace reference
}  // namespace lockstep::detail
