#include "lockstep/gradient_tools.hpp"

#include "layers/checks.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/ops.hpp"
#include "training/slots.hpp"

namespace lockstep {

Tensor global_norm(const Gradients& gradients, Line line) {
  const detail::CalledFrom called(line);
  Tensors norms;
  for (const Gradient& gradient : gradients) {
    if (gradient.value.defined()) norms.push_back(norm2(gradient.value));
  }
  return norms.empty() ? scalar(0) : norm2(stack(norms, 0));
}

Gradients clip_by_global_norm(Gradients gradients, double limit, Line line) {
  const detail::CalledFrom called(line);
  detail::OptionCheck("clip_by_global_norm", line).positive("limit", limit);
  const Tensor factor = limit / maximum(global_norm(gradients), limit);
  for (Gradient& gradient : gradients) {
    if (gradient.value.defined()) gradient.value *= factor;
  }
  return gradients;
}

GradientAccumulator::GradientAccumulator(const Modules& modules, detail::DefiningLine line)
    : slots_(&detail::Slots::add_to(modules, "accumulator", line)),
      weight_(slots_->variable(Role::control, "weight", {slots_->dtype(), {}}, initializers::zeros())) {}

void GradientAccumulator::add(const Gradients& gradients, double weight, Line line) {
  const detail::CalledFrom called(line);
  detail::OptionCheck("accumulator", line).not_negative("weight", weight);
  slots_->check(gradients, "accumulator");
  for (const auto& [parameter, value] : gradients) {
    if (!value.defined()) continue;
    const Variable total = slots_->slot(parameter, "accumulated", parameter.type());
    const Tensor added = weight == 1 ? value : weight * value;
    total.assign(total + added);
  }
  weight_.assign(weight_ + weight);
}

Gradients GradientAccumulator::take(Line line) {
  const detail::CalledFrom called(line);
  const Tensor weight = weight_.value();
  const Tensor divisor = where(weight > 0, weight, 1);
  Gradients means;
  // A parameter may have been frozen after it got gradients, which must not turn up when it is thawed.
  for (const Variable& parameter : slots_->covered_parameters()) {
    const Variable total = slots_->slot(parameter, "accumulated", parameter.type());
    if (!detail::is_frozen(parameter)) means.push_back({parameter, total / divisor});
    total.assign(zeros(total.shape(), total.dtype()));
  }
  weight_.assign(zeros_like(weight));
  return means;
}

}  // namespace lockstep
