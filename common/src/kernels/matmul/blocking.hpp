#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/parallel.hpp"
#include "lockstep/detail/kernel.hpp"

namespace lockstep::detail::kernels {

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) { return divide_up(value, unit) * unit; }

/// Floats in a cache line.
inline constexpr std::int64_t line = buffer_alignment / sizeof(float);

/// The size, a multiple of `unit`, of the fewest even blocks of about `most` at most that cover `count`.
constexpr std::int64_t even_block(std::int64_t count, std::int64_t most, std::int64_t unit = 1) {
  return round_up(divide_up(count, divide_up(count, std::max(most, unit))), unit);
}

/// An odd number of cache lines, so that rows this far apart spread over all sets of a cache.
constexpr std::int64_t spread_stride(std::int64_t floats) { return (divide_up(floats, line) | 1) * line; }

/// Waking a thread costs about as much as a million operations.
inline int workers_for_flops(double flops) {
  return workers_for(static_cast<std::int64_t>(std::min(flops, 1e15)), 1 << 20);
}

/// The largest divisor of `count` that is at most `most`, or 1.
template <class Integer>
constexpr Integer largest_divisor(Integer count, std::int64_t most) {
  auto divisor = static_cast<Integer>(std::clamp<std::int64_t>(most, 1, count));
  while (count % divisor != 0) --divisor;
  return divisor;
}

struct Range {
  std::int64_t first;
  std::int64_t end;

  std::int64_t count() const { return end - first; }
};

/// Block `index` of those of `size` that cover `count`.
constexpr Range block_of(std::int64_t count, std::int64_t size, std::int64_t index) {
  return {index * size, std::min(count, (index + 1) * size)};
}

/// Share `index` of `shares` nearly equal ones, which start at multiples of `unit`.
constexpr Range share_of(std::int64_t count, std::int64_t shares, std::int64_t index, std::int64_t unit = 1) {
  const std::int64_t units = divide_up(count, unit);
  return {units * index / shares * unit, std::min(count, units * (index + 1) / shares * unit)};
}

/// Hands out the aligned parts of a scratch buffer, as offsets in floats.
struct ScratchLayout {
  std::int64_t size = 0;

  std::int64_t add(std::int64_t floats) { return std::exchange(size, size + round_up(floats, line)); }
};

inline float* scratch_floats(const Operands& operands) { return reinterpret_cast<float*>(operands.scratch); }
constexpr std::size_t float_bytes(std::int64_t count) { return static_cast<std::size_t>(count) * sizeof(float); }

/// A layout's name, and all the numbers that it depends on.
inline std::string packing_key(std::string name, const std::vector<std::int64_t>& numbers) {
  for (const std::int64_t number : numbers) name += ' ' + std::to_string(number);
  return name;
}

inline std::size_t bytes_of(const std::vector<std::int64_t>& table) { return table.size() * sizeof(std::int64_t); }

/// Copies of the kernel share the plan and its tables.
template <class Plan>
Kernel kernel_of(const std::shared_ptr<Plan>& plan, const std::string& algorithm) {
  Kernel kernel{.run = [plan](const Operands& operands) { std::as_const(*plan).run(operands); },
                .scratch_bytes = plan->scratch_bytes(),
                .algorithm = algorithm};
  if constexpr (requires { plan->table_bytes(); }) kernel.table_bytes = plan->table_bytes();
  return kernel;
}

}  // namespace lockstep::detail::kernels
