#include "kernels/movement.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/indices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/movement.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {

/// Makes the rows [begin, end) of the [outer * extent, inner] result, so no two workers add to one element.
void scatter_rows(const AxisSplit& split, std::int64_t count, const Operands& operands, std::int64_t begin,
                  std::int64_t end) {
  const auto [outers, extent, inner] = split;
  const auto* indices = operands.input<std::int64_t>(1);
  std::fill(operands.output(0) + begin * inner, operands.output(0) + end * inner, 0.0F);
  for (std::int64_t outer = begin / extent; outer * extent < end; ++outer) {
    for (std::int64_t position = 0; position < count; ++position) {
      const std::int64_t row = outer * extent + indices[position];
      if (row < begin || row >= end) continue;
      const float* from = operands.input(0) + (outer * count + position) * inner;
      float* to = operands.output(0) + row * inner;
      if (inner == 1) {
        *to = canonical_float(*to + *from);
        continue;
      }
      for_each_vector(inner, [=](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
        access.store(canonical(access.load(to + index) + access.load(from + index)), to + index);
      });
    }
  }
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {
namespace {

HWY_EXPORT(scatter_rows);

constexpr std::int64_t grain_bytes = streaming_grain * sizeof(float);

/// Single elements are common, and a call would cost several times their copy.
inline void copy_bytes(const std::byte* from, std::int64_t count, std::byte* to) {
  if (count == 4) {
    std::memcpy(to, from, 4);
  } else if (count == 8) {
    std::memcpy(to, from, 8);
  } else {
    std::memcpy(to, from, count);
  }
}

/// Calls `move(operands, part, offset in the part, offset in the whole, length)`, in bytes, for each run of the whole.
template <class Move>
Kernel over_parts(DType dtype, const Partition& partition, Move move) {
  std::vector<std::int64_t> widths = partition.widths;
  for (std::int64_t& width : widths) width *= static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t row_bytes = std::accumulate(widths.begin(), widths.end(), std::int64_t{0});
  const std::int64_t bytes = partition.outer * row_bytes;
  return {.run = [=, workers = workers_for(bytes, grain_bytes)](const Operands& operands) {
    if (bytes == 0) return;
    parallel_ranges(workers, bytes, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      for (std::int64_t row = begin / row_bytes, start = row * row_bytes; start < end; ++row) {
        for (std::size_t part = 0; part < widths.size(); start += widths[part++]) {
          const std::int64_t first = std::max(start, begin);
          const std::int64_t last = std::min(start + widths[part], end);
          if (first < last) move(operands, part, row * widths[part] + first - start, first, last - first);
        }
      }
    });
  }};
}

}  // namespace

Kernel concatenate(DType dtype, const Partition& partition) {
  return over_parts(
      dtype, partition,
      [](const Operands& operands, std::size_t part, std::int64_t in_part, std::int64_t in_whole, std::int64_t length) {
        copy_bytes(operands.input<std::byte>(part) + in_part, length, operands.output<std::byte>(0) + in_whole);
      });
}

Kernel split(DType dtype, const Partition& partition) {
  return over_parts(
      dtype, partition,
      [](const Operands& operands, std::size_t part, std::int64_t in_part, std::int64_t in_whole, std::int64_t length) {
        copy_bytes(operands.input<std::byte>(0) + in_whole, length, operands.output<std::byte>(part) + in_part);
      });
}

Kernel gather(DType dtype, const AxisSplit& split, std::int64_t count) {
  const std::int64_t row_bytes = split.inner * static_cast<std::int64_t>(size_of(dtype));
  const std::int64_t rows = split.outer * count;
  const auto run = [=, workers = workers_for(rows * row_bytes, grain_bytes)](const Operands& operands) {
    const auto* indices = operands.input<std::int64_t>(1);
    check_indices({indices, indices + count}, split.extent);
    if (rows * row_bytes == 0) return;
    parallel_ranges(workers, rows, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      for (std::int64_t outer = begin / count; outer * count < end; ++outer) {
        const std::byte* from = operands.input<std::byte>(0) + outer * split.extent * row_bytes;
        for (std::int64_t row = std::max(begin, outer * count); row < std::min(end, (outer + 1) * count); ++row) {
          copy_bytes(from + indices[row - outer * count] * row_bytes, row_bytes,
                     operands.output<std::byte>(0) + row * row_bytes);
        }
      }
    });
  };
  return {.run = run};
}

Kernel scatter_add(const AxisSplit& split, std::int64_t count) {
  const auto work = LOCKSTEP_BEST(scatter_rows);
  const int workers = workers_for(split.outer * (split.extent + count) * split.inner, streaming_grain);
  const auto run = [=](const Operands& operands) {
    const auto* indices = operands.input<std::int64_t>(1);
    check_indices({indices, indices + count}, split.extent);
    if (split.extent == 0) return;
    // Each task reads all the indices, so there are no more tasks than workers.
    const std::int64_t rows = split.outer * split.extent;
    run_tasks(workers, workers, [&](std::int64_t task, std::int64_t, int) {
      work(split, count, operands, rows * task / workers, rows * (task + 1) / workers);
    });
  };
  return {.run = run, .flops = static_cast<double>(split.outer * count * split.inner)};
}

}  // namespace lockstep::detail::kernels
#endif
