#include "lockstep/gradient_tools.hpp"

#include "layers/checks.hpp"
#include "lockstep/control_flow.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/ops.hpp"
#include "training/slots.hpp"

namespace lockstep {
namespace {

/// What an accumulator holds of one parameter. Whether it got any gradient decides which ops an update runs, so host
/// code must know that: the flag is a variable for checkpoints, and a setting for traces.
class Accumulated {
 public:
  Accumulated(detail::Slots& slots, const Variable& parameter)
      : total(slots.slot(parameter, "accumulated", parameter.type())),
        flag_(slots.slot(parameter, "reached", {DType::boolean, {}})) {
    if (setting()) return;
    const detail::OutsideStep outside;
    setting() = detail::make_setting();
    *setting() = static_cast<std::int64_t>(flag_.item());
  }

  bool reached() const { return detail::current_executor().read_setting(setting()) != 0; }
  void set_reached(bool reached) const {
    flag_.assign(scalar(reached ? 1 : 0, DType::boolean));
    detail::current_executor().write_setting(setting(), reached ? 1 : 0);
  }

  Variable total;

 private:
  detail::Setting& setting() const { return detail::state_of(flag_).host_copy; }

  Variable flag_;
};

}  // namespace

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

Tensor all_finite(const Gradients& gradients, Line line) {
  const detail::CalledFrom called(line);
  Tensor finite = scalar(1, DType::boolean);
  for (const Gradient& gradient : gradients) {
    // Zero times a value is NaN exactly where that value is not finite, and a sum of zeros cannot overflow.
    if (gradient.value.defined()) finite = logical_and(finite, is_finite(sum(gradient.value * 0)));
  }
  return finite;
}

void update_if(const Tensor& condition, const std::function<void()>& update, Line line) {
  detail::run_cond(condition, [&] { return update(), detail::Flattener(); }, nullptr, line);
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
    const Accumulated accumulated(*slots_, parameter);
    if (weight == 0) continue;
    const Tensor added = weight == 1 ? value : weight * value;
    accumulated.total.assign(accumulated.total + added);
    accumulated.set_reached(true);
  }
  weight_.assign(weight_ + weight);
}

void GradientAccumulator::add(const Gradients& gradients, const Tensor& weight, Line line) {
  const detail::CalledFrom called(line);
  if (weight.rank() != 0) detail::fail("accumulator", "the weight must be a scalar, not " + to_string(weight.type()));
  slots_->check(gradients, "accumulator");
  const Tensor factor = cast(weight, weight_.dtype());
  const Tensor counts = factor > 0;
  for (const auto& [parameter, value] : gradients) {
    if (!value.defined()) continue;
    const Accumulated accumulated(*slots_, parameter);
    const Tensor added = where(counts, factor * value, 0);
    accumulated.total.assign(accumulated.total + added);
    accumulated.set_reached(true);
  }
  const Tensor counted = where(counts, factor, 0);
  weight_.assign(weight_ + counted);
}

Gradients GradientAccumulator::take(Line line) {
  const detail::CalledFrom called(line);
  const Tensor weight = weight_.value();
  const Tensor divisor = where(weight > 0, weight, 1);
  Gradients means;
  // A parameter may have been frozen after it got gradients, which must not turn up when it is thawed.
  for (const Variable& parameter : slots_->covered_parameters()) {
    const Accumulated accumulated(*slots_, parameter);
    const Variable& total = accumulated.total;
    if (!accumulated.reached()) continue;
    if (!detail::is_frozen(parameter)) means.push_back({parameter, total / divisor});
    total.assign(zeros(total.shape(), total.dtype()));
    accumulated.set_reached(false);
  }
  weight_.assign(zeros_like(weight));
  return means;
}

}  // namespace lockstep
