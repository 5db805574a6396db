#include "kernels/dispatch.hpp"
#include "kernels/matmul/blocked.hpp"
#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/shape.hpp"
#include "kernels/recurrence/time_loop.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrence/cells.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

/// One vector of units, in each of the parts of a row.
template <class Access>
struct Units {
  Access access;
  std::int64_t first;
  std::int64_t count;

  HWY_INLINE Floats load(const float* row, int part = 0) const { return access.load(row + part * count + first); }
  HWY_INLINE void store(Floats value, float* row, int part = 0) const {
    access.store(canonical(value), row + part * count + first);
  }
};

template <class Body>
HWY_INLINE void for_each_units(std::int64_t count, const Body& body) {
  for_each_vector(count, [&](std::int64_t first, auto access)
                             LOCKSTEP_LAMBDA { body(Units<decltype(access)>{access, first, count}); });
}

/// The derivatives, from the functions' values.
HWY_INLINE Floats sigmoid_slope(Floats value) { return value * (splat(1) - value); }
HWY_INLINE Floats tanh_slope(Floats value) { return neg_mul_add(value, value, splat(1)); }

}  // namespace

void lstm_step(const CellRow<float>& row) {
  for_each_units(row.units, [row](auto at) LOCKSTEP_LAMBDA {
    const auto total = [&](int gate)
                           LOCKSTEP_LAMBDA { return at.load(row.from_input, gate) + at.load(row.from_state, gate); };
    const Floats input = math::sigmoid(total(0));
    const Floats forget = math::sigmoid(total(1));
    const Floats candidate = math::tanh(total(2));
    const Floats shown = math::sigmoid(total(3));
    const Floats memory = mul_add(forget, at.load(row.earlier), input * candidate);
    at.store(input, row.saved, 0);
    at.store(forget, row.saved, 1);
    at.store(candidate, row.saved, 2);
    at.store(shown, row.saved, 3);
    at.store(memory, row.saved, 4);
    at.store(shown * math::tanh(memory), row.output);
  });
}

void lstm_step_gradient(const CellGradientRow<float>& row) {
  for_each_units(row.units, [row](auto at) LOCKSTEP_LAMBDA {
    const Floats input = at.load(row.saved, 0);
    const Floats forget = at.load(row.saved, 1);
    const Floats candidate = at.load(row.saved, 2);
    const Floats shown = at.load(row.saved, 3);
    const Floats squashed = math::tanh(at.load(row.saved, 4));
    const Floats of_output = at.load(row.given) + at.load(row.through_gates);
    const Floats of_memory = mul_add(of_output * shown, tanh_slope(squashed), at.load(row.of_earlier));
    at.store(of_memory * candidate * sigmoid_slope(input), row.of_input, 0);
    at.store(of_memory * at.load(row.earlier) * sigmoid_slope(forget), row.of_input, 1);
    at.store(of_memory * input * tanh_slope(candidate), row.of_input, 2);
    at.store(of_output * squashed * sigmoid_slope(shown), row.of_input, 3);
    at.store(of_memory * forget, row.of_earlier);
  });
}

void gru_step(const CellRow<float>& row) {
  for_each_units(row.units, [row](auto at) LOCKSTEP_LAMBDA {
    const auto from_state = [&](int gate)
                                LOCKSTEP_LAMBDA { return at.load(row.from_state, gate) + at.load(row.bias, gate); };
    const Floats update = math::sigmoid(at.load(row.from_input, 0) + from_state(0));
    const Floats reset = math::sigmoid(at.load(row.from_input, 1) + from_state(1));
    const Floats recalled = from_state(2);
    const Floats candidate = math::tanh(mul_add(reset, recalled, at.load(row.from_input, 2)));
    at.store(update, row.saved, 0);
    at.store(reset, row.saved, 1);
    at.store(candidate, row.saved, 2);
    at.store(recalled, row.saved, 3);
    at.store(mul_add(update, at.load(row.earlier) - candidate, candidate), row.output);
  });
}

void gru_step_gradient(const CellGradientRow<float>& row) {
  for_each_units(row.units, [row](auto at) LOCKSTEP_LAMBDA {
    const Floats update = at.load(row.saved, 0);
    const Floats reset = at.load(row.saved, 1);
    const Floats candidate = at.load(row.saved, 2);
    const Floats of_output = at.load(row.given) + at.load(row.through_gates) + at.load(row.of_earlier);
    const Floats of_update = of_output * (at.load(row.earlier) - candidate) * sigmoid_slope(update);
    const Floats of_candidate = of_output * (splat(1) - update) * tanh_slope(candidate);
    const Floats of_reset = of_candidate * at.load(row.saved, 3) * sigmoid_slope(reset);
    for (float* gates : {row.of_input, row.of_state}) {
      at.store(of_update, gates, 0);
      at.store(of_reset, gates, 1);
    }
    at.store(of_candidate, row.of_input, 2);
    at.store(of_candidate * reset, row.of_state, 2);
    at.store(of_output * update, row.of_earlier);
  });
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(lstm_step);
HWY_EXPORT(lstm_step_gradient);
HWY_EXPORT(gru_step);
HWY_EXPORT(gru_step_gradient);

namespace {

/// Threads that each take some examples never wait for each other, but each of them reads all weights at every step.
TimeLoop<float> time_loop(const RecurrenceShape& shape, MatmulShape (*product)(const RecurrenceShape&)) {
  const int workers = workers_for_flops(flops(product(shape)) * static_cast<double>(shape.steps));
  const std::int64_t least_examples = shape.units <= 128 ? 4 : 12;
  const bool apart = workers > 1 && current_kernels() == Kernels::lockstep && shape.batch % workers == 0 &&
                     shape.batch / workers >= least_examples && shape.units <= 1024;
  const int groups = apart ? workers : 1;
  return {shape, repeated_matmul(product(group_of(shape, groups)), apart ? Threads::one : Threads::all), groups};
}

}  // namespace

Kernel recurrence(const RecurrenceShape& shape) {
  return time_loop(shape, state_matmul)
      .kernel(shape.cell == CellKind::gru ? LOCKSTEP_BEST(gru_step) : LOCKSTEP_BEST(lstm_step));
}

Kernel recurrence_gradient(const RecurrenceShape& shape) {
  return time_loop(shape, state_gradient_matmul)
      .kernel(shape.cell == CellKind::gru ? LOCKSTEP_BEST(gru_step_gradient) : LOCKSTEP_BEST(lstm_step_gradient));
}

}  // namespace lockstep::detail::kernels
#endif
