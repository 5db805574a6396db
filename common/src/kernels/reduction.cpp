#include "kernels/reduction.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduction.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/memory-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

constexpr std::int64_t block_rows = 32;
constexpr std::int64_t panel_columns = 1024;
constexpr std::int64_t longest_row = 1024;

/// One level of the tree. The input is `outer` segments of `length` floats. With a `width` of 1, each segment becomes
/// one value. Otherwise it is read as rows of that width, the last perhaps short, and each block becomes one row.
struct Stage {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t width;
  int workers = workers_for(outer * length, streaming_grain);

  std::int64_t blocks() const { return width == 1 ? 1 : blocks_of(length, block_rows * width); }
  std::int64_t panels() const { return blocks_of(width, panel_columns); }
  std::int64_t results() const { return outer * blocks() * width; }
};

constexpr bool adds(Reduction reduction) { return reduction == Reduction::sum || reduction == Reduction::norm; }

template <Reduction reduction>
HWY_INLINE Floats identity() {
  return splat(adds(reduction) ? 0 : reduction == Reduction::max ? -math::infinity : math::infinity);
}

/// The extremes do not depend on the order of their operands, even between the two zeros.
template <Reduction reduction, class Vector>
HWY_INLINE Vector combine(Vector a, Vector b) {
  if constexpr (adds(reduction)) return a + b;
  constexpr bool largest = reduction == Reduction::max;
  const Vector chosen = hn::IfThenElse(hn::Or(largest ? a > b : a < b, hn::IsNaN(a)), a, b);
  return hn::IfThenElse(a == b, largest ? hn::And(a, b) : hn::Or(a, b), chosen);
}

/// Combines `term(index)` for `count` indices, in four interleaved chains.
template <Reduction reduction, class Term>
HWY_INLINE Floats combine_terms(std::int64_t count, const Term& term) {
  Floats first = identity<reduction>();
  Floats second = first;
  Floats third = first;
  Floats fourth = first;
  std::int64_t index = 0;
  for (; index + 4 <= count; index += 4) {
    first = combine<reduction>(first, term(index));
    second = combine<reduction>(second, term(index + 1));
    third = combine<reduction>(third, term(index + 2));
    fourth = combine<reduction>(fourth, term(index + 3));
  }
  for (; index < count; ++index) first = combine<reduction>(first, term(index));
  return combine<reduction>(combine<reduction>(first, second), combine<reduction>(third, fourth));
}

/// The result of `pass(term)`, which combines the term of each value. A norm whose squares left the range of floats is
/// taken again, of values scaled by a power of two. The next stage then takes the norm of such norms.
template <Reduction reduction, class Pass>
HWY_INLINE Floats reduce_with(const Pass& pass) {
  if constexpr (reduction != Reduction::norm) {
    return canonical(pass([](Floats value) LOCKSTEP_LAMBDA { return value; }));
  } else {
    Floats scale = splat(1);
    while (true) {
      const Floats squares = pass([&](Floats value) LOCKSTEP_LAMBDA { return (value * scale) * (value * scale); });
      const auto small = hn::And(squares < splat(0x1p-90F), scale == splat(1));
      const auto large = hn::And(squares == splat(math::infinity), scale == splat(1));
      if (hn::AllFalse(float_tag, hn::Or(small, large))) return canonical(hn::Sqrt(squares) / scale);
      scale = hn::IfThenElse(small, splat(0x1p100F), hn::IfThenElse(large, splat(0x1p-70F), scale));
    }
  }
}

template <Reduction reduction>
void reduce_rows(const Stage& stage, const float* from, float* to, std::int64_t begin, std::int64_t end) {
  const std::int64_t length = stage.length;
  for (std::int64_t row = begin; row < end; ++row) {
    const float* values = from + row * length;
    to[row] = hn::GetLane(reduce_with<reduction>([&](const auto& term) LOCKSTEP_LAMBDA {
      if constexpr (adds(reduction)) {
        return splat(sum_over_vectors(length, [&](std::int64_t index, auto access)
                                                  LOCKSTEP_LAMBDA { return term(access.load(values + index)); }));
      } else {
        const Part tail{length % lanes};
        const Floats rest = tail.keep(tail.load(values + length - tail.count), identity<reduction>());
        const Floats whole = combine_terms<reduction>(
            length / lanes, [&](std::int64_t index) LOCKSTEP_LAMBDA { return Whole{}.load(values + index * lanes); });
        return splat(fold_lanes(combine<reduction>(whole, rest),
                                [](auto a, auto b) LOCKSTEP_LAMBDA { return combine<reduction>(a, b); }));
      }
    }));
  }
}

template <Reduction reduction>
void reduce_blocks(const Stage& stage, const float* from, float* to, std::int64_t begin, std::int64_t end) {
  const std::int64_t width = stage.width;
  const std::int64_t blocks = stage.blocks();
  const std::int64_t panels = stage.panels();
  const std::int64_t count = stage.outer * stage.length;
  for (std::int64_t task = begin; task < end; ++task) {
    const std::int64_t block = task / panels;
    const std::int64_t first_column = task % panels * panel_columns;
    const std::int64_t start = block % blocks * block_rows * width;
    const std::int64_t length = std::min(block_rows * width, stage.length - start);
    const std::int64_t rows = length / width;
    const std::int64_t short_row = length % width - first_column;
    const float* source = from + block / blocks * stage.length + start + first_column;
    float* target = to + block * width + first_column;
    const bool prefetches = panels == 1 && count >= prefetched_floats &&
                            source - from + prefetch_distance + block_rows * (width + lanes) <= count;
    for_each_vector(std::min(panel_columns, width - first_column),
                    [=](std::int64_t column, auto access) LOCKSTEP_LAMBDA {
                      if (prefetches) prefetch(source + prefetch_distance + column * rows, rows * lanes);
                      const auto pass = [&](const auto& term) LOCKSTEP_LAMBDA {
                        const Floats whole = combine_terms<reduction>(rows, [&](std::int64_t row) LOCKSTEP_LAMBDA {
                          return term(access.load(source + row * width + column));
                        });
                        if (column >= short_row) return whole;
                        const Part rest{std::min(lanes, short_row - column)};
                        return combine<reduction>(
                            whole, rest.keep(term(rest.load(source + rows * width + column)), identity<reduction>()));
                      };
                      access.store(reduce_with<reduction>(pass), target + column);
                    });
  }
}

template <Reduction reduction>
void run_stage(const Stage& stage, const float* from, float* to) {
  const auto run = stage.width == 1 ? reduce_rows<reduction> : reduce_blocks<reduction>;
  parallel_ranges(stage.workers, stage.outer * stage.blocks() * stage.panels(),
                  [&](std::int64_t begin, std::int64_t end, int /*worker*/) { run(stage, from, to, begin, end); });
}

/// Appends the stages that take the middle axis down to 1.
void plan_axis(AxisSplit split, std::vector<Stage>& stages) {
  do {
    // Several short rows are read as one that fills whole vectors.
    std::int64_t fold = split.inner == 1 ? 2 * line_floats : line_floats / std::gcd(split.inner, line_floats);
    const bool few = split.extent <= (split.inner == 1 ? longest_row : std::max(block_rows, 4 * fold));
    if (few || split.inner > 8 * line_floats) fold = 1;
    stages.push_back({split.outer, split.extent * split.inner, fold * split.inner});
    split.extent = stages.back().blocks() * fold;
  } while (split.extent > 1);
}

/// The longest run of reduced axes among `extents`, which it then removes. Its extent is 1 when none is left.
AxisSplit take_longest_run(Shape& extents, const Shape& to) {
  AxisSplit longest{.outer = extents.count()};
  std::pair<int, int> axes;
  std::int64_t outer = 1;
  for (int first = 0; first < extents.rank(); outer *= extents[first++]) {
    std::int64_t extent = 1;
    int last = first;
    for (; last < extents.rank() && to[last] == 1; ++last) extent *= extents[last];
    if (extent <= longest.extent) continue;
    longest = {outer, extent, extents.count() / outer / extent};
    axes = {first, last};
  }
  for (int axis = axes.first; axis < axes.second; ++axis) extents[axis] = 1;
  return longest;
}

}  // namespace

Kernel prepare_reduce(Reduction reduction, const Shape& from, const Shape& to) {
  std::vector<Stage> stages;
  Shape extents = from;
  do {
    const AxisSplit split = take_longest_run(extents, to);
    plan_axis(split.extent == 1 ? AxisSplit{.inner = split.outer} : split, stages);
  } while (extents != to);

  std::int64_t scratch_floats = 0;
  for (std::size_t index = 0; index + 1 < stages.size(); ++index)
    scratch_floats += whole_lines(stages[index].results());
  const auto run = reduction == Reduction::sum   ? run_stage<Reduction::sum>
                   : reduction == Reduction::max ? run_stage<Reduction::max>
                   : reduction == Reduction::min ? run_stage<Reduction::min>
                                                 : run_stage<Reduction::norm>;
  return {.run =
              [run, stages = std::move(stages)](const Operands& operands) {
                const float* source = operands.input(0);
                auto* spare = reinterpret_cast<float*>(operands.scratch);
                for (std::size_t index = 0; index + 1 < stages.size(); ++index) {
                  run(stages[index], source, spare);
                  source = std::exchange(spare, spare + whole_lines(stages[index].results()));
                }
                run(stages.back(), source, operands.output(0));
              },
          .scratch_bytes = scratch_floats * sizeof(float),
          .flops = static_cast<double>(from.count())};
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(prepare_reduce);

Kernel reduce(Reduction reduction, const Shape& from, const Shape& to) {
  return LOCKSTEP_BEST(prepare_reduce)(reduction, from, to);
}

}  // namespace lockstep::detail::kernels
#endif
