// Passes over [rows, channels] that need values or sums per channel. Included once per Highway target, hence the
// toggling guard.
#if defined(LOCKSTEP_KERNELS_COLUMNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_COLUMNS_INL
#undef LOCKSTEP_KERNELS_COLUMNS_INL
#else
#define LOCKSTEP_KERNELS_COLUMNS_INL
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/memory-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {

using DoubleTag = hn::ScalableTag<double>;
using Doubles = hn::Vec<DoubleTag>;
inline constexpr DoubleTag double_tag;
inline constexpr std::int64_t double_lanes = hn::MaxLanes(double_tag);

HWY_INLINE Doubles widen(const float* from) {
  return hn::PromoteTo(double_tag, hn::LoadU(hn::Rebind<float, DoubleTag>(), from));
}

HWY_INLINE void add_to(double* total, Doubles value) {
  hn::Store(hn::Load(double_tag, total) + value, double_tag, total);
}

/// Adds each lane to its own double.
HWY_INLINE void add_to(double* totals, Floats value) {
  HWY_ALIGN float staged[lanes];
  hn::Store(value, float_tag, staged);
  for (std::int64_t lane = 0; lane < lanes; lane += double_lanes) add_to(totals + lane, widen(staged + lane));
}

/// Vectors one above the other: at `begin`, `begin + stride` and so on, up to `end`.
struct Strip {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t stride;
  std::int64_t rows;
  /// The index into tables and totals.
  std::int64_t column;
};

/// Reads several rows as one where that fills whole vectors, so 3 channels are as fast as 48. The rows are cut into
/// chunks by the shape alone, and each chunk has its own totals, so sums do not depend on the thread count.
class Columns {
 public:
  /// The scratch memory is to hold `sums` totals and `tables` floats per channel.
  Columns(std::int64_t rows, std::int64_t channels, int sums, int tables)
      : count_(rows * channels), channels_(channels), sums_(sums), tables_(tables) {
    const std::int64_t fold = line_floats / std::gcd(channels, line_floats);
    width_ = channels <= 8 * line_floats && rows >= 16 * fold ? fold * channels : channels;
    pitch_ = whole_lines(width_);
    const std::int64_t blocks = blocks_of(count_, summed_rows * width_);
    const std::int64_t wanted = std::clamp<std::int64_t>(std::min(count_ / 8192, blocks / 4), 1, most_chunks);
    chunk_length_ = blocks_of(blocks, wanted) * summed_rows * width_;
    chunks_ = blocks_of(count_, chunk_length_);
    panels_ = blocks_of(width_, panel_columns);
    workers_ = workers_for(count_, streaming_grain / 2);
  }

  std::size_t scratch_bytes() const { return (chunks_ * sums_ * sizeof(double) + tables_ * sizeof(float)) * pitch_; }
  /// The distance from one table, or one kind of total, to the next.
  std::int64_t pitch() const { return pitch_; }
  float* tables(std::byte* scratch) const {
    return reinterpret_cast<float*>(scratch + chunks_ * sums_ * pitch_ * sizeof(double));
  }

  /// Completes `count` tables, from `table` on, whose value for each channel is set.
  void repeat(float* table, int count) const {
    for (; count > 0; --count, table += pitch_) {
      for (std::int64_t column = channels_; column < pitch_; ++column) table[column] = table[column - channels_];
    }
  }

  /// Calls `visit(strip, access, totals)`, which adds to `totals[kind * pitch()]`, and returns the totals by channel.
  /// `inputs` are the tensors that it reads.
  template <std::size_t count, class Visit>
  const double* sum(std::byte* scratch, const std::array<const float*, count>& inputs, const Visit& visit) const {
    auto* totals = reinterpret_cast<double*>(scratch);
    run_tasks(workers_, chunks_ * panels_,
              [&](std::int64_t task, std::int64_t, int) { sum_task(task, totals, inputs, visit); });
    merge(totals);
    return totals;
  }

  /// Calls `visit(strip, access)`. Each worker goes backwards, to start with what `sum` left in its cache.
  template <std::size_t count, class Visit>
  void apply(const std::array<const float*, count>& inputs, const Visit& visit) const {
    const auto run = [&](std::int64_t task, std::int64_t, int) {
      walk<applied_rows>(task, inputs, visit);
      if (count_ >= uncached_floats) hwy::FlushStream();
    };
    run_tasks(workers_, chunks_ * panels_, run, TaskOrder::backwards);
  }

  /// `apply` for a pass with one output, which it writes past the caches if that pays.
  template <std::size_t count, class Visit>
  void apply(const std::array<const float*, count>& inputs, const float* output, const Visit& visit) const {
    if (count_ < uncached_floats || width_ != pitch_ || std::ranges::count(inputs, output) > 0)
      return apply(inputs, visit);
    apply(inputs, [visit](const Strip& strip, auto access) LOCKSTEP_LAMBDA {
      if constexpr (std::is_same_v<decltype(access), Whole>) {
        visit(strip, Uncached{});
      } else {
        visit(strip, access);
      }
    });
  }

 private:
  static constexpr std::int64_t summed_rows = 16;
  static constexpr std::int64_t applied_rows = 4;
  static constexpr std::int64_t panel_columns = 512;
  static constexpr std::int64_t most_chunks = 48;

  template <std::int64_t block_rows, class Inputs, class Visit>
  HWY_NOINLINE void walk(std::int64_t task, const Inputs inputs, const Visit& shared) const {
    // A copy stays in registers, while the original might be changed by any store, for all the compiler knows.
    const Visit visit = shared;  // NOLINT(performance-unnecessary-copy-initialization)
    const std::int64_t width = width_;
    const bool prefetches = panels_ == 1 && count_ * std::ssize(inputs) >= prefetched_floats;
    const std::int64_t first = task % panels_ * panel_columns;
    const std::int64_t last = std::min(first + panel_columns, width);
    std::int64_t start = task / panels_ * chunk_length_;
    const std::int64_t end = std::min(start + chunk_length_, count_);
    while (start < end) {
      const std::int64_t rest = end - start;
      const std::int64_t rows = rest >= block_rows * width ? block_rows : std::max<std::int64_t>(rest / width, 1);
      const std::int64_t ahead = start + prefetch_distance;
      const bool fetches = prefetches && ahead + block_rows * (width + lanes) <= count_;
      for_each_vector(std::min(last, rest) - first, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
        if (fetches) {
#pragma GCC unroll 3
          for (const float* input : inputs) prefetch(input + ahead + index * block_rows, block_rows * lanes);
        }
        visit(Strip{start + first + index, start + rows * width, width, rows, first + index}, access);
      });
      start += rows * width;
    }
  }

  template <class Inputs, class Visit>
  void sum_task(std::int64_t task, double* all_totals, const Inputs& inputs, const Visit& visit) const {
    double* totals = all_totals + task / panels_ * sums_ * pitch_;
    const std::int64_t first = task % panels_ * panel_columns;
    for (int kind = 0; kind < sums_; ++kind) {
      std::fill_n(totals + kind * pitch_ + first, std::min(panel_columns, pitch_ - first), 0.0);
    }
    walk<summed_rows>(task, inputs, [visit, totals](const Strip& strip, auto access) LOCKSTEP_LAMBDA {
      visit(strip, access, totals + strip.column);
    });
  }

  void merge(double* totals) const {
    const std::int64_t length = sums_ * pitch_;
    for (std::int64_t chunk = 1; chunk < chunks_; ++chunk) {
      for (std::int64_t index = 0; index < length; index += double_lanes) {
        add_to(totals + index, hn::Load(double_tag, totals + chunk * length + index));
      }
    }
    for (double* kind = totals; kind < totals + length; kind += pitch_) {
      for (std::int64_t column = width_ - 1; column >= channels_; --column) kind[column - channels_] += kind[column];
    }
  }

  std::int64_t count_;
  std::int64_t channels_;
  int sums_;
  int tables_;
  std::int64_t width_;
  std::int64_t pitch_;
  std::int64_t chunk_length_;
  std::int64_t chunks_;
  std::int64_t panels_;
  int workers_;
};

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
