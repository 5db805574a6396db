#include "kernels/adam.hpp"

#include <cmath>

namespace lockstep::detail::reference {

namespace {

double without_denormals(double value) { return std::fpclassify(value) == FP_SUBNORMAL ? 0 : value; }

}  // namespace

Kernel adam(const AdamSettings& settings, std::int64_t count) {
  const auto run = [=](const Operands& operands) {
    const std::int64_t step = *operands.input<std::int64_t>(3);
    const double rate = *operands.input<double>(5);
    const double correction1 = 1 - std::pow(settings.beta1, static_cast<double>(step) + 1);
    const double correction2 = 1 - std::pow(settings.beta2, static_cast<double>(step) + 1);
    const double epsilon = settings.epsilon / (settings.epsilon_before_correction ? std::sqrt(correction2) : 1);
    for (std::int64_t index = 0; index < count; ++index) {
      const double gradient = operands.input<double>(4)[index];
      const double m = settings.beta1 * operands.input<double>(1)[index] + (1 - settings.beta1) * gradient;
      const double v = settings.beta2 * operands.input<double>(2)[index] + (1 - settings.beta2) * gradient * gradient;
      const double decayed = operands.input<double>(0)[index] * (1 - rate * settings.weight_decay);
      operands.output<double>(0)[index] = decayed - rate / correction1 * m / (std::sqrt(v / correction2) + epsilon);
      operands.output<double>(1)[index] = without_denormals(m);
      operands.output<double>(2)[index] = without_denormals(v);
    }
    *operands.output<std::int64_t>(3) = static_cast<std::int64_t>(static_cast<std::uint64_t>(step) + 1);
  };
  return {.run = run, .overwrites = {{0, 0}, {1, 1}, {2, 2}, {3, 3}}};
}

}  // namespace lockstep::detail::reference
