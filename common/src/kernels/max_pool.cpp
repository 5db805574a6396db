#include <algorithm>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/resampling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/max_pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

/// The input rows and columns that a window covers. Rows count through the whole batch.
struct Window {
  std::int64_t top;
  std::int64_t bottom;
  std::int64_t left;
  std::int64_t right;
};

HWY_INLINE Window window_at(const PoolingShape& shape, std::int64_t image, std::int64_t row, std::int64_t column) {
  const std::int64_t top = row * shape.stride.height - shape.before.height;
  const std::int64_t left = column * shape.stride.width - shape.before.width;
  const std::int64_t first_row = image * shape.input.height;
  return {first_row + std::max<std::int64_t>(top, 0),
          first_row + std::min(top + shape.window.height, shape.input.height), std::max<std::int64_t>(left, 0),
          std::min(left + shape.window.width, shape.input.width)};
}

/// Returns, lane by lane, the winner's `label(pixel, value)`.
template <class Access, class Label>
HWY_INLINE Floats label_winners(const PoolingShape& shape, const Window& window, const float* x, Access access,
                                const Label& label) {
  const std::int64_t first = window.top * shape.input.width + window.left;
  Floats best = access.load(x + first * shape.channels);
  Floats result = label(first, best);
  for (std::int64_t row = window.top; row < window.bottom; ++row) {
    for (std::int64_t column = window.left; column < window.right; ++column) {
      const std::int64_t pixel = row * shape.input.width + column;
      const Floats value = access.load(x + pixel * shape.channels);
      const auto wins = hn::AndNot(value <= best, best == best);
      result = hn::IfThenElse(wins, label(pixel, value), result);
      best = hn::IfThenElse(wins, value, best);
    }
  }
  return result;
}

template <bool gathers>
HWY_INLINE void pool_rows(const PoolingShape shape, const Operands& operands, std::int64_t begin, std::int64_t end) {
  const float* values = operands.input(0);
  const float* x = operands.input(gathers ? 1 : 0);
  float* y = operands.output(0) + begin * shape.output.width * shape.channels;
  for (std::int64_t index = begin; index < end; ++index) {
    const std::int64_t image = index / shape.output.height;
    const std::int64_t row = index % shape.output.height;
    for (std::int64_t column = 0; column < shape.output.width; ++column, y += shape.channels) {
      const Window window = window_at(shape, image, row, column);
      for_each_vector(shape.channels, [&](std::int64_t channel, auto access) LOCKSTEP_LAMBDA {
        const auto label = [&](std::int64_t pixel, Floats value) LOCKSTEP_LAMBDA {
          return gathers ? access.load(values + pixel * shape.channels + channel) : value;
        };
        access.store(label_winners(shape, window, x + channel, access, label), y + channel);
      });
    }
  }
}

/// Adds to the winners that lie in the rows [begin, end).
template <class Access>
HWY_INLINE void scatter_window(const PoolingShape& shape, const Window& window, std::int64_t begin, std::int64_t end,
                               Floats value, const float* x, float* dx, Access access) {
  // The low bits of a pixel's number tell the places of a window apart.
  const auto number = [](std::int64_t pixel) LOCKSTEP_LAMBDA { return math::word(static_cast<std::uint32_t>(pixel)); };
  const math::Words winners =
      math::bits_of(label_winners(shape, window, x, access, [&](std::int64_t pixel, Floats /*value*/) LOCKSTEP_LAMBDA {
        return math::from_bits(number(pixel));
      }));
  for (std::int64_t row = std::max(window.top, begin); row < std::min(window.bottom, end); ++row) {
    for (std::int64_t column = window.left; column < window.right; ++column) {
      const std::int64_t pixel = row * shape.input.width + column;
      float* target = dx + pixel * shape.channels;
      const auto won = hn::RebindMask(float_tag, winners == number(pixel));
      access.store(canonical(access.load(target) + hn::IfThenElseZero(won, value)), target);
    }
  }
}

}  // namespace

void pool(const PoolingShape& shape, const Operands& operands, std::int64_t begin, std::int64_t end) {
  pool_rows<false>(shape, operands, begin, end);
}

void gather_winners(const PoolingShape& shape, const Operands& operands, std::int64_t begin, std::int64_t end) {
  pool_rows<true>(shape, operands, begin, end);
}

/// Makes the input rows [begin, end), from every window that touches them. Rows are cleared as windows reach them.
void scatter_to_winners(const PoolingShape& pooling, const Operands& operands, std::int64_t begin, std::int64_t end) {
  const PoolingShape shape = pooling;
  const std::int64_t row_floats = shape.input.width * shape.channels;
  const float* x = operands.input(1);
  float* dx = operands.output(0);
  std::int64_t cleared = begin;
  for (std::int64_t image = begin / shape.input.height; image * shape.input.height < end; ++image) {
    for (std::int64_t row = 0; row < shape.output.height; ++row) {
      const Window first = window_at(shape, image, row, 0);
      if (first.bottom <= begin || first.top >= end) continue;
      const std::int64_t reached = std::min(first.bottom, end);
      std::fill(dx + cleared * row_floats, dx + reached * row_floats, 0.0F);
      cleared = reached;
      const float* dy = operands.input(0) + (image * shape.output.height + row) * shape.output.width * shape.channels;
      for (std::int64_t column = 0; column < shape.output.width; ++column, dy += shape.channels) {
        const Window window = window_at(shape, image, row, column);
        for_each_vector(shape.channels, [&](std::int64_t channel, auto access) LOCKSTEP_LAMBDA {
          scatter_window(shape, window, begin, end, access.load(dy + channel), x + channel, dx + channel, access);
        });
      }
    }
  }
  std::fill(dx + cleared * row_floats, dx + end * row_floats, 0.0F);
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {
namespace {

HWY_EXPORT(pool);
HWY_EXPORT(gather_winners);
HWY_EXPORT(scatter_to_winners);

using RowFunction = void (*)(const PoolingShape&, const Operands&, std::int64_t begin, std::int64_t end);

Kernel over_rows(const PoolingShape& shape, std::int64_t height, RowFunction function) {
  const std::int64_t covered =
      std::min(shape.window.height, shape.input.height) * std::min(shape.window.width, shape.input.width);
  const std::int64_t outputs = shape.batch * shape.output.height * shape.output.width * shape.channels;
  const int workers = workers_for(outputs, blocks_of(streaming_grain / 2, covered));
  const auto run = [=](const Operands& operands) {
    parallel_ranges(workers, shape.batch * height, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      function(shape, operands, begin, end);
    });
  };
  return {.run = run, .flops = static_cast<double>(outputs) * static_cast<double>(covered)};
}

}  // namespace

Kernel max_pool(const PoolingShape& shape) { return over_rows(shape, shape.output.height, LOCKSTEP_BEST(pool)); }

Kernel max_pool_gather(const PoolingShape& shape) {
  return over_rows(shape, shape.output.height, LOCKSTEP_BEST(gather_winners));
}

Kernel max_pool_scatter(const PoolingShape& shape) {
  return over_rows(shape, shape.input.height, LOCKSTEP_BEST(scatter_to_winners));
}

}  // namespace lockstep::detail::kernels
#endif
