#pragma once

#include <cstdint>

#include "lockstep/detail/kernel.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail {

/// `uniform` is on [0, 1) with 24 bits; `normal` has mean 0 and variance 1.
enum class Distribution { uniform, normal };

namespace kernels {

/// (i64 draw number) -> `count` values from Philox4x32-10. Value i depends on the key, the draw number and i alone,
/// whatever the CPU and thread count. f64 widens the f32 values. With `sharded`, a second input is the i64 pair
/// (first example, examples) of a shard, and the values are those that a draw for the whole batch has for that shard.
Kernel random(Distribution distribution, std::uint64_t key, DType dtype, std::int64_t count, bool sharded = false);

/// How many values of the whole batch's draw come before those of a shard that has `count`.
std::int64_t values_before(const std::int64_t* shard, std::int64_t count);

/// The values [first, first + count) of a uniform draw, on the calling thread.
void draw_uniform(std::uint64_t key, std::uint64_t draw, std::int64_t first, std::int64_t count, float* to);

}  // namespace kernels
}  // namespace lockstep::detail
