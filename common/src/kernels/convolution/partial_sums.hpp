#pragma once

#include <cstdint>

#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/microkernels.hpp"

namespace lockstep::detail::kernels {

/// The weight gradients of groups of workers that each saw a share of the pixels. The first lies in `total`, the
/// others in `rest`.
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
    parallel(used, [&](int worker) {
      const Range part = share_of(size, used, worker, line);
      for (std::int64_t index = 1; index < count; ++index) {
        code.finish_row(total + part.first, (*this)[index] + part.first, {}, part.count(), total + part.first);
      }
    });
  }
};

}  // namespace lockstep::detail::kernels
