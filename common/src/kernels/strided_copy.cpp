#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/movement.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/strided_copy.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

/// An axis of a copy, with its stride on either side.
struct Axis {
  std::int64_t extent = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};

using PlaneFunction = void (*)(const float* from, float* to, Axis rows, Axis columns);

void copy_runs(const float* from, float* to, Axis rows, Axis columns) {
  for (std::int64_t row = 0; row < rows.extent; ++row) {
    copy_floats(from + row * rows.from, columns.extent, to + row * rows.to);
  }
}

void copy_elements(const float* from, float* to, Axis rows, Axis columns) {
  if (columns.extent < 4) std::swap(rows, columns);
  for (std::int64_t row = 0; row < rows.extent; ++row) {
    for (std::int64_t column = 0; column < columns.extent; ++column) {
      to[row * rows.to + column * columns.to] = from[row * rows.from + column * columns.from];
    }
  }
}

HWY_INLINE void transpose_four(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  copy_elements(from, to, {4, 1, to_stride}, {4, from_stride, 1});
#else
  constexpr hn::FixedTag<float, 4> tag;
  const auto a = hn::LoadU(tag, from);
  const auto b = hn::LoadU(tag, from + from_stride);
  const auto c = hn::LoadU(tag, from + 2 * from_stride);
  const auto d = hn::LoadU(tag, from + 3 * from_stride);
  const auto low_ac = hn::InterleaveLower(tag, a, c);
  const auto low_bd = hn::InterleaveLower(tag, b, d);
  const auto high_ac = hn::InterleaveUpper(tag, a, c);
  const auto high_bd = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, low_ac, low_bd), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, low_ac, low_bd), tag, to + to_stride);
  hn::StoreU(hn::InterleaveLower(tag, high_ac, high_bd), tag, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(tag, high_ac, high_bd), tag, to + 3 * to_stride);
#endif
}

/// Rows are adjacent in the source, and columns in the target. The last square of each axis overlaps the one before.
void transpose_plane(const float* from, float* to, Axis rows, Axis columns) {
  if (rows.extent < 4 || columns.extent < 4) return copy_elements(from, to, rows, columns);
  for (std::int64_t band = 0; band < columns.extent; band += line_floats) {
    const std::int64_t band_end = std::min(band + line_floats, columns.extent);
    for (std::int64_t next_row = 0; next_row < rows.extent; next_row += 4) {
      const std::int64_t row = std::min(next_row, rows.extent - 4);
      for (std::int64_t next_column = band; next_column < band_end; next_column += 4) {
        const std::int64_t column = std::min(next_column, columns.extent - 4);
        transpose_four(from + row + column * columns.from, columns.from, to + row * rows.to + column, rows.to);
      }
    }
  }
}

/// A task is one tile of the plane of two axes, at one index of all the others.
struct Copy {
  std::vector<Axis> outer;
  Axis rows;
  Axis columns;
  std::int64_t tile_rows = 1;
  std::int64_t tile_columns = 1;
  std::int64_t tasks = 1;
  PlaneFunction function = nullptr;
};

/// Innermost first, without axes of extent 1, and with neighbours merged where they continue each other.
std::vector<Axis> axes_of(const StridedView& view, bool view_is_source) {
  std::vector<Axis> axes;
  std::int64_t dense = 1;
  for (int index = view.shape.rank() - 1; index >= 0; dense *= view.shape[index--]) {
    if (view.shape[index] == 1) continue;
    Axis axis{view.shape[index], view.strides[index], dense};
    if (!view_is_source) std::swap(axis.from, axis.to);
    if (!axes.empty() && axis.from == axes.back().from * axes.back().extent &&
        axis.to == axes.back().to * axes.back().extent) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  return axes;
}

Axis take(std::vector<Axis>& axes, std::vector<Axis>::iterator position) {
  if (position == axes.end()) return {};
  const Axis axis = *position;
  axes.erase(position);
  return axis;
}

Copy plan_copy(std::vector<Axis> axes) {
  constexpr std::int64_t tile_floats = 4096;
  Copy copy;
  const auto along_source = std::ranges::find(axes, 1, &Axis::from);
  const auto along_target = std::ranges::find(axes, 1, &Axis::to);
  const bool transposes = along_source != axes.end() && along_target != axes.end() && along_source != along_target;
  copy.columns = take(axes, transposes ? along_target : axes.begin());
  copy.rows = take(axes, transposes ? std::ranges::find(axes, 1, &Axis::from) : axes.begin());
  const bool runs = copy.columns.from == 1 && copy.columns.to == 1;
  copy.function = transposes ? transpose_plane : runs ? copy_runs : copy_elements;
  const std::int64_t widest = transposes ? tile_floats / std::min<std::int64_t>(copy.rows.extent, 64) : tile_floats;
  copy.tile_columns = std::min(copy.columns.extent, whole_lines(widest));
  copy.tile_rows =
      transposes ? whole_lines(blocks_of(tile_floats, copy.tile_columns)) : tile_floats / copy.tile_columns;
  copy.tasks = blocks_of(copy.rows.extent, copy.tile_rows) * blocks_of(copy.columns.extent, copy.tile_columns);
  for (const Axis& axis : axes) copy.tasks *= axis.extent;
  copy.outer = std::move(axes);
  return copy;
}

void run_task(const Copy& copy, std::int64_t task, const float* from, float* to) {
  const auto select = [&](Axis axis, std::int64_t tile) {
    const std::int64_t tiles = blocks_of(axis.extent, tile);
    const std::int64_t first = task % tiles * tile;
    task /= tiles;
    from += first * axis.from;
    to += first * axis.to;
    axis.extent = std::min(tile, axis.extent - first);
    return axis;
  };
  const Axis columns = select(copy.columns, copy.tile_columns);
  const Axis rows = select(copy.rows, copy.tile_rows);
  for (const Axis& axis : copy.outer) select(axis, 1);
  copy.function(from, to, rows, columns);
}

}  // namespace

KernelFunction prepare_copy(const StridedView& view, bool view_is_source) {
  if (view.shape.count() == 0) return [](const Operands& /*operands*/) {};
  return [copy = plan_copy(axes_of(view, view_is_source)), workers = workers_for(view.shape.count(), streaming_grain),
          offset = view.offset, view_is_source](const Operands& operands) {
    const float* from = operands.input(0) + (view_is_source ? offset : 0);
    float* to = operands.output(0) + (view_is_source ? 0 : offset);
    parallel_ranges(workers, copy.tasks, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      for (std::int64_t task = begin; task < end; ++task) run_task(copy, task, from, to);
    });
  };
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(prepare_copy);

Kernel extract(const StridedView& view) { return {.run = LOCKSTEP_BEST(prepare_copy)(view, true)}; }

Kernel embed(const StridedView& view, std::int64_t count) {
  KernelFunction copy = LOCKSTEP_BEST(prepare_copy)(view, false);
  if (view.shape.count() == count) return {.run = std::move(copy)};
  return {
      .run = [copy = std::move(copy), count, workers = workers_for(count, streaming_grain)](const Operands& operands) {
        parallel_ranges(workers, count, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
          std::fill(operands.output(0) + begin, operands.output(0) + end, 0.0F);
        });
        copy(operands);
      }};
}

}  // namespace lockstep::detail::kernels
#endif
