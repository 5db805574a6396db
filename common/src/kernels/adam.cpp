#include "kernels/adam.hpp"

#include <algorithm>
#include <cmath>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/elementary.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/adam.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats narrow(double value) { return splat(static_cast<float>(value)); }

HWY_INLINE Floats stored(Floats value) { return canonical(without_denormals(value)); }

}  // namespace

void update_range(const AdamSettings& settings, const Operands& operands, std::uint64_t time, std::int64_t begin,
                  std::int64_t end) {
  const double rate = *operands.input(5);
  const double root_correction = std::sqrt(1 - elementary::whole_power(settings.beta2, time));
  const Floats beta1 = narrow(settings.beta1);
  const Floats beta2 = narrow(settings.beta2);
  const Floats gain1 = narrow(1 - settings.beta1);
  const Floats gain2 = narrow(1 - settings.beta2);
  const Floats decay = narrow(rate * settings.weight_decay);
  // Above and below, the fraction is multiplied by the root of the second moment's correction.
  const Floats stride = narrow(rate * root_correction / (1 - elementary::whole_power(settings.beta1, time)));
  const Floats epsilon = narrow(settings.epsilon * (settings.epsilon_before_correction ? 1 : root_correction));

  const float* weights = operands.input(0) + begin;
  const float* ms = operands.input(1) + begin;
  const float* vs = operands.input(2) + begin;
  const float* gradients = operands.input(4) + begin;
  float* new_weights = operands.output(0) + begin;
  float* new_ms = operands.output(1) + begin;
  float* new_vs = operands.output(2) + begin;
  for_each_vector(end - begin, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    const Floats gradient = access.load(gradients + index);
    const Floats weight = access.load(weights + index);
    const Floats m = mul_add(beta1, access.load(ms + index), gain1 * gradient);
    const Floats v = mul_add(beta2, access.load(vs + index), gain2 * gradient * gradient);
    access.store(stored(weight - mul_add(decay, weight, stride * (m / (hn::Sqrt(v) + epsilon)))), new_weights + index);
    access.store(stored(m), new_ms + index);
    access.store(stored(v), new_vs + index);
  });
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(update_range);

Kernel adam(const AdamSettings& settings, std::int64_t count) {
  const auto work = LOCKSTEP_BEST(update_range);
  const auto run = [=, workers = workers_for(count, streaming_grain / 2)](const Operands& operands) {
    const std::uint64_t time = *operands.input<std::uint64_t>(3) + 1;
    parallel_ranges(workers, blocks_of(count, line_floats), [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      work(settings, operands, time, begin * line_floats, std::min(end * line_floats, count));
    });
    *operands.output<std::uint64_t>(3) = time;
  };
  return {.run = run, .overwrites = {{0, 0}, {1, 1}, {2, 2}, {3, 3}}, .flops = 14 * static_cast<double>(count)};
}

}  // namespace lockstep::detail::kernels
#endif
