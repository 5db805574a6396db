#include "kernels/reduction.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "reference/cursor.hpp"

namespace lockstep::detail::reference {
namespace {

/// Whether `value` replaces `best` in a search for the first largest value or the first NaN.
template <class Element>
bool beats(Element value, Element best) {
  return !std::isnan(best) && (std::isnan(value) || value > best);
}

template <class Element>
void reduce_to_extreme(bool largest, const StridedView& targets, std::int64_t results, const Operands& operands) {
  using Limits = std::numeric_limits<Element>;
  const Element top = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const Element bottom = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  std::fill_n(operands.output<Element>(0), results, largest ? bottom : top);
  Cursor target(targets);
  for (std::int64_t index = 0, count = targets.shape.count(); index < count; ++index) {
    const Element value = operands.input<Element>(0)[index];
    Element& best = operands.output<Element>(0)[target.next()];
    if (std::isnan(value) || (largest ? value > best : value < best)) best = value;
  }
}

/// Unsigned, so that an overflow wraps around.
void sum_integers(const StridedView& targets, std::int64_t results, const Operands& operands) {
  auto* sums = operands.output<std::uint64_t>(0);
  std::fill_n(sums, results, 0);
  Cursor target(targets);
  for (std::int64_t index = 0, count = targets.shape.count(); index < count; ++index) {
    sums[target.next()] += operands.input<std::uint64_t>(0)[index];
  }
}

/// A compensated sum: finite differences of a long sum would magnify a plain one's rounding.
void sum_doubles(const StridedView& targets, std::int64_t results, const Operands& operands) {
  auto* sums = operands.output<double>(0);
  auto* lost = reinterpret_cast<double*>(operands.scratch);
  std::fill_n(sums, results, 0.0);
  std::fill_n(lost, results, 0.0);
  const auto* values = operands.input<double>(0);
  Cursor(targets).for_each_run(targets.shape.count(),
                               [&](std::int64_t result, std::int64_t stride, std::int64_t length) {
                                 for (; length > 0; --length, result += stride) {
                                   const double value = *values++;
                                   const double before = sums[result];
                                   const double after = before + value;
                                   const double added = after - before;
                                   lost[result] += (before - (after - added)) + (value - added);
                                   sums[result] = after;
                                 }
                               });
  for (std::int64_t result = 0; result < results; ++result) {
    if (std::isfinite(sums[result])) sums[result] += lost[result];
  }
}

void take_norms(const StridedView& targets, std::int64_t results, const Operands& operands) {
  auto* norms = operands.output<double>(0);
  auto* squares = reinterpret_cast<double*>(operands.scratch);
  std::fill_n(norms, results, 0.0);
  std::fill_n(squares, results, 0.0);
  const std::span values(operands.input<double>(0), targets.shape.count());
  // Each is measured in units of its largest finite value.
  Cursor target(targets);
  for (const double value : values) {
    double& unit = norms[target.next()];
    if (std::isfinite(value)) unit = std::max(unit, std::abs(value));
  }
  std::replace(norms, norms + results, 0.0, 1.0);
  Cursor again(targets);
  for (const double value : values) {
    const std::int64_t result = again.next();
    squares[result] += (value / norms[result]) * (value / norms[result]);
  }
  for (std::int64_t result = 0; result < results; ++result) norms[result] *= std::sqrt(squares[result]);
}

template <class Element>
void find_largest(const AxisSplit& split, const Operands& operands) {
  for (std::int64_t outer = 0; outer < split.outer; ++outer) {
    for (std::int64_t inner = 0; inner < split.inner; ++inner) {
      const Element* x = operands.input<Element>(0) + outer * split.extent * split.inner + inner;
      std::int64_t best = 0;
      for (std::int64_t position = 1; position < split.extent; ++position) {
        if (beats(x[position * split.inner], x[best * split.inner])) best = position;
      }
      operands.output<std::int64_t>(0)[outer * split.inner + inner] = best;
    }
  }
}

}  // namespace

Kernel reduce(Reduction reduction, const Type& from, const Shape& to) {
  const bool integers = from.dtype == DType::i64;
  const auto run = [=, targets = broadcast_view(to, from.shape), results = to.count()](const Operands& operands) {
    if (reduction == Reduction::sum) return (integers ? sum_integers : sum_doubles)(targets, results, operands);
    if (reduction == Reduction::norm) return take_norms(targets, results, operands);
    const auto extreme = integers ? reduce_to_extreme<std::int64_t> : reduce_to_extreme<double>;
    extreme(reduction == Reduction::max, targets, results, operands);
  };
  return {.run = run, .scratch_bytes = to.count() * sizeof(double), .flops = static_cast<double>(from.shape.count())};
}

Kernel argmax(DType dtype, const AxisSplit& split) {
  return {.run = [=](const Operands& operands) {
    with_element(dtype, [&]<class Element>(Element) { find_largest<Element>(split, operands); });
  }};
}

}  // namespace lockstep::detail::reference
