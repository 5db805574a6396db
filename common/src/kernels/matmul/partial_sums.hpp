#pragma once

#include <bit>
#include <cstdint>
#include <numeric>

#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/microkernels.hpp"

namespace lockstep::detail::kernels {

/// Into how many chunks to cut the pixels of a weight gradient of `size` floats, if no more than `most` would pay. It
/// depends on shapes alone, so the sums add in one order whichever threads make them.
constexpr std::int64_t chunks_for(std::int64_t most, std::int64_t size) {
  constexpr std::int64_t most_chunks = 32;
  constexpr std::int64_t most_floats = 1 << 19;
  const std::int64_t limit = std::clamp<std::int64_t>(most_floats / size, 2, most_chunks);
  return static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<std::int64_t>(most, 1, limit))));
}

/// Into how many shares to cut the weights, which changes no bit, so that the chunks keep all workers busy.
constexpr std::int64_t shares_beside(std::int64_t chunks, int workers) {
  return chunks >= 2 * workers ? 1 : workers / std::gcd<std::int64_t>(chunks, workers);
}

/// The sums of the chunks. The first lies in `total`, the others in `rest`.
struct PartialSums {
  float* total;
  float* rest;
  std::int64_t size;
  std::int64_t count;

  static constexpr std::int64_t rest_size(std::int64_t size, std::int64_t count) {
    return (count - 1) * round_up(size, line);
  }
  float* operator[](std::int64_t index) const { return index == 0 ? total : rest + rest_size(size, index); }

  void add_up(const Microkernels& code, int workers) const {
    if (count == 1) return;
    const int used = static_cast<int>(std::clamp<std::int64_t>(size * count / (1 << 16), 1, workers));
    constexpr std::int64_t part_size = 2048;
    run_tasks(used, divide_up(size, part_size), [&](std::int64_t task, std::int64_t, int) {
      const Range part = block_of(size, part_size, task);
      for (std::int64_t index = 1; index < count; ++index) {
        code.finish_row(total + part.first, (*this)[index] + part.first, {}, part.count(), total + part.first);
      }
    });
  }
};

}  // namespace lockstep::detail::kernels
