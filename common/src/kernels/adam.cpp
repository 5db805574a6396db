#include "kernels/adam.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/elementary.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/adam.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats narrow(double value) { return splat(static_cast<float>(value)); }

HWY_INLINE Floats stored(Floats value) { return canonical(without_denormals(value)); }

}  // namespace

/// `gradients` start with that of element `begin`.
void update_range(const AdamSettings& settings, const Operands& operands, const float* gradients, std::int64_t begin,
                  std::int64_t end) {
  const std::uint64_t time = *operands.input<std::uint64_t>(3) + 1;
  const double rate = *operands.input(5);
  const double root_correction = std::sqrt(1 - elementary::whole_power(settings.beta2, time));
  const Floats beta1 = narrow(settings.beta1);
  const Floats beta2 = narrow(settings.beta2);
  const Floats gain1 = narrow(1 - settings.beta1);
  const Floats gain2 = narrow(1 - settings.beta2);
  const Floats decay = narrow(rate * settings.weight_decay);
  // Above and below, the fraction is multiplied by the root of the second moment's correction.
  const Floats stride = narrow(rate * root_correction / (1 - elementary::whole_power(settings.beta1, time)));
  const Floats epsilon = narrow(settings.epsilon * (settings.epsilon_before_correction ? 1 : root_correction));

  const float* weights = operands.input(0) + begin;
  const float* ms = operands.input(1) + begin;
  const float* vs = operands.input(2) + begin;
  float* new_weights = operands.output(0) + begin;
  float* new_ms = operands.output(1) + begin;
  float* new_vs = operands.output(2) + begin;
  for_each_vector(end - begin, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    const Floats gradient = access.load(gradients + index);
    const Floats weight = access.load(weights + index);
    const Floats m = mul_add(beta1, access.load(ms + index), gain1 * gradient);
    const Floats v = mul_add(beta2, access.load(vs + index), gain2 * gradient * gradient);
    access.store(stored(weight - mul_add(decay, weight, stride * (m / (hn::Sqrt(v) + epsilon)))), new_weights + index);
    access.store(stored(m), new_ms + index);
    access.store(stored(v), new_vs + index);
  });
}

void add_row(const float* from, std::int64_t count, float* to) {
  for_each_vector(count, [=](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    access.store(access.load(to + index) + access.load(from + index), to + index);
  });
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

namespace {

HWY_EXPORT(update_range);
HWY_EXPORT(add_row);

/// `update` makes the weights and moments. The step comes last, since it may overwrite the one that they read.
Kernel adam_kernel(std::int64_t count, std::size_t scratch_bytes, KernelFunction update) {
  const auto run = [update = std::move(update)](const Operands& operands) {
    update(operands);
    *operands.output<std::uint64_t>(3) = *operands.input<std::uint64_t>(3) + 1;
  };
  return {.run = run,
          .scratch_bytes = scratch_bytes,
          .overwrites = {{0, 0}, {1, 1}, {2, 2}, {3, 3}},
          .flops = 14 * static_cast<double>(count)};
}

/// Lists the positions of `indices` block by block of the table's rows, and in their own order within a block, which
/// then has those from `starts[block]` to the next start. `starts` has two entries more than there are blocks.
void sort_by_block(std::span<const std::int64_t> indices, std::int64_t block_rows, std::span<std::int64_t> starts,
                   std::int64_t* positions) {
  std::ranges::fill(starts, 0);
  for (const std::int64_t index : indices) ++starts[index / block_rows + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (std::int64_t position = 0; position < std::ssize(indices); ++position) {
    positions[starts[indices[position] / block_rows + 1]++] = position;
  }
}

}  // namespace

Kernel adam(const AdamSettings& settings, std::int64_t count) {
  const auto work = LOCKSTEP_BEST(update_range);
  return adam_kernel(count, 0, [=, workers = workers_for(count, streaming_grain / 2)](const Operands& operands) {
    parallel_ranges(workers, blocks_of(count, line_floats), [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      work(settings, operands, operands.input(4) + begin * line_floats, begin * line_floats,
           std::min(end * line_floats, count));
    });
  });
}

Kernel sparse_adam(const AdamSettings& settings, std::int64_t rows, std::int64_t width, std::int64_t count) {
  // A block's gradient is written out in the first-level cache.
  const std::int64_t block_rows = blocks_of(4096, width);
  const std::int64_t blocks = blocks_of(rows, block_rows);
  const std::int64_t block_floats = whole_lines(block_rows * width);
  const int workers = workers_for(rows * width, streaming_grain / 2);
  const std::size_t lists_at = workers * block_floats * sizeof(float);
  const auto update = [=, work = LOCKSTEP_BEST(update_range), add = LOCKSTEP_BEST(add_row)](const Operands& operands) {
    const auto* indices = operands.input<std::int64_t>(6);
    auto* const starts = reinterpret_cast<std::int64_t*>(operands.scratch + lists_at);
    std::int64_t* const positions = starts + blocks + 2;
    sort_by_block({indices, indices + count}, block_rows, {starts, positions}, positions);
    run_tasks(workers, blocks, [&](std::int64_t block, std::int64_t, int worker) {
      float* const gradients = reinterpret_cast<float*>(operands.scratch) + worker * block_floats;
      const std::int64_t first = block * block_rows;
      std::fill_n(gradients, block_floats, 0.0F);
      for (const std::int64_t position : std::span(positions + starts[block], positions + starts[block + 1])) {
        add(operands.input(4) + position * width, width, gradients + (indices[position] - first) * width);
      }
      work(settings, operands, gradients, first * width, std::min(first + block_rows, rows) * width);
    });
  };
  Kernel kernel = adam_kernel(rows * width, lists_at + (blocks + 2 + count) * sizeof(std::int64_t), update);
  kernel.algorithm = "sparse";
  return kernel;
}

}  // namespace lockstep::detail::kernels
#endif
