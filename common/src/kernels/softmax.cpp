#include "kernels/softmax.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/indices.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

/// Each phase runs over a group of rows before the next begins, so that short rows hide each other's latency.
constexpr std::int64_t group_rows = 8;

template <bool logarithm>
void softmax_of_group(const float* x, float* y, std::int64_t rows, std::int64_t columns) {
  std::array<float, group_rows> largest;
  std::array<float, group_rows> factors;
  for (std::int64_t row = 0; row < rows; ++row) largest[row] = math::softmax_shift(x + row * columns, columns);
  for (std::int64_t row = 0; row < rows; ++row) {
    const Floats top = splat(largest[row]);
    const float sum = sum_over_vectors(columns, [&](std::int64_t column, auto access) LOCKSTEP_LAMBDA {
      const Floats value = math::exp(access.keep(access.load(x + row * columns + column) - top, splat(0)));
      if (!logarithm) access.store(value, y + row * columns + column);
      return value;
    });
    factors[row] = logarithm ? math::log(math::softmax_divisor(sum)) : 1 / math::softmax_divisor(sum);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    const Floats top = splat(largest[row]);
    const Floats factor = splat(factors[row]);
    for_each_vector(columns, [&](std::int64_t column, auto access) LOCKSTEP_LAMBDA {
      const std::int64_t index = row * columns + column;
      access.store(canonical(logarithm ? access.load(x + index) - top - factor : access.load(y + index) * factor),
                   y + index);
    });
  }
}

}  // namespace

void softmax_of_rows(const Operands& operands, std::int64_t columns, bool logarithm, std::int64_t begin,
                     std::int64_t end) {
  const auto run = logarithm ? softmax_of_group<true> : softmax_of_group<false>;
  for (; begin < end; begin += group_rows) {
    run(operands.input(0) + begin * columns, operands.output(0) + begin * columns, std::min(group_rows, end - begin),
        columns);
  }
}

void gradient_of_rows(const Operands& operands, std::int64_t columns, std::int64_t begin, std::int64_t end) {
  for (std::int64_t row = begin; row < end; ++row) {
    const float* dy = operands.input(0) + row * columns;
    const float* y = operands.input(1) + row * columns;
    float* dx = operands.output(0) + row * columns;
    const Floats sum = splat(sum_over_vectors(columns, [=](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      return access.load(dy + index) * access.load(y + index);
    }));
    for_each_vector(columns, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      access.store(canonical(access.load(y + index) * (access.load(dy + index) - sum)), dx + index);
    });
  }
}

void entropy_of_rows(const Operands& operands, std::int64_t columns, std::int64_t begin, std::int64_t end) {
  for (std::int64_t row = begin; row < end; ++row) {
    const float* x = operands.input(0) + row * columns;
    const float shift = math::softmax_shift(x, columns);
    const float sum =
        math::softmax_divisor(sum_over_vectors(columns, [=](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
          return math::decay(access.keep(access.load(x + index) - splat(shift), splat(0)));
        }));
    operands.output(0)[row] = canonical_float(math::log(sum) - (x[operands.input<std::int64_t>(1)[row]] - shift));
    operands.output(1)[2 * row] = std::isnan(sum) ? 0 : shift;
    operands.output(1)[2 * row + 1] = canonical_float(1 / sum);
  }
}

void entropy_gradient_of_rows(const Operands& operands, std::int64_t columns, std::int64_t begin, std::int64_t end) {
  for (std::int64_t row = begin; row < end; ++row) {
    const float* x = operands.input(0) + row * columns;
    float* dx = operands.output(0) + row * columns;
    const std::int64_t label = operands.input<std::int64_t>(1)[row];
    const Floats given = splat(operands.input(2)[row]);
    const Floats shift = splat(operands.input(3)[2 * row]);
    const Floats factor = splat(operands.input(3)[2 * row + 1]);
    const auto share = [&](Floats logit) LOCKSTEP_LAMBDA { return math::decay(logit - shift) * factor; };
    const float at_label = hn::GetLane(canonical((share(splat(x[label])) - splat(1)) * given));
    for_each_vector(columns, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      access.store(canonical(share(access.keep(access.load(x + index), shift)) * given), dx + index);
    });
    dx[label] = at_label;
  }
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(softmax_of_rows);
HWY_EXPORT(gradient_of_rows);
HWY_EXPORT(entropy_of_rows);
HWY_EXPORT(entropy_gradient_of_rows);

Kernel softmax(const SoftmaxShape& shape, bool logarithm) {
  const auto work = LOCKSTEP_BEST(softmax_of_rows);
  const int workers = workers_for(shape.rows * whole_lines(shape.columns), streaming_grain / 8);
  const auto run = [=](const Operands& operands) {
    parallel_ranges(workers, shape.rows, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      work(operands, shape.columns, logarithm, begin, end);
    });
  };
  return {.run = run, .overwrites = {{0, 0}}, .flops = 5 * static_cast<double>(shape.rows * shape.columns)};
}

namespace {

using RowRoutine = void (*)(const Operands& operands, std::int64_t columns, std::int64_t begin, std::int64_t end);

Kernel over_rows(const SoftmaxShape& shape, RowRoutine work, std::int64_t grain, std::vector<Overwrite> overwrites) {
  const int workers = workers_for(shape.rows * whole_lines(shape.columns), grain);
  const auto run = [=](const Operands& operands) {
    parallel_ranges(workers, shape.rows, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      work(operands, shape.columns, begin, end);
    });
  };
  return {
      .run = run, .overwrites = std::move(overwrites), .flops = 4 * static_cast<double>(shape.rows * shape.columns)};
}

}  // namespace

Kernel softmax_gradient(const SoftmaxShape& shape) {
  return over_rows(shape, LOCKSTEP_BEST(gradient_of_rows), streaming_grain / 2, {{0, 0}, {0, 1}});
}

Kernel cross_entropy(const SoftmaxShape& shape) {
  Kernel kernel = over_rows(shape, LOCKSTEP_BEST(entropy_of_rows), streaming_grain / 8, {});
  kernel.run = [shape, run = std::move(kernel.run)](const Operands& operands) {
    check_indices({operands.input<std::int64_t>(1), static_cast<std::size_t>(shape.rows)}, shape.columns);
    run(operands);
  };
  return kernel;
}

Kernel cross_entropy_gradient(const SoftmaxShape& shape) {
  return over_rows(shape, LOCKSTEP_BEST(entropy_gradient_of_rows), streaming_grain / 8, {{0, 0}});
}

}  // namespace lockstep::detail::kernels
#endif
