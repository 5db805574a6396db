#include "lockstep/optimizer.hpp"

#include <algorithm>

#include "layers/checks.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/model.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "training/shared_gradients.hpp"
#include "training/slots.hpp"

namespace lockstep {
namespace {

Variable control_scalar(Module& owner, std::string_view name, DType dtype, double value) {
  return owner.variable(Role::control, name, {dtype, {}},
                        [=](const Shape& /*shape*/, Sampler& /*sampler*/) { return scalar(value, dtype); });
}

}  // namespace

bool is_bias_or_norm(const Variable& parameter) {
  return parameter.shape().rank() < 2 || parameter.name().ends_with("/bias");
}

std::function<bool(const Variable&)> is_within(const Module& module) {
  return [&module](const Variable& parameter) {
    const Module* owner = detail::state_of(parameter).owner;
    while (owner != nullptr && owner != &module) owner = owner->parent();
    return owner != nullptr;
  };
}

Optimizer::Optimizer(std::string_view kind, const Modules& modules, double learning_rate, Schedule schedule,
                     Unreached unreached, Line line)
    : kind_(kind), schedule_(std::move(schedule)), unreached_(unreached) {
  detail::OptionCheck(kind, line).not_negative("learning_rate", learning_rate);
  slots_ = &detail::Slots::add_to(modules, "optimizer", line);
  rate_ = control_scalar(*slots_, "learning_rate", slots_->dtype(), learning_rate);
  if (schedule_) updates_ = control_scalar(*slots_, "step", DType::i64, 0);
}

void Optimizer::minimize(const Tensor& loss, Line line) { apply(gradients(loss, line), line); }

Gradients Optimizer::gradients(const Tensor& loss, Line line) const {
  const detail::CalledFrom called(line);
  const Variables parameters = slots_->covered_trainable_parameters();
  if (parameters.empty()) return {};
  detail::GradientRequest request{
      .targets = {loss}, .variables = parameters, .unreached = unreached_, .differentiable = false};
  const detail::Replica* replica = detail::current_replica();
  if (replica != nullptr) request.seeds = {detail::loss_weight(*replica, loss)};
  const Tensors values = detail::differentiate(request);
  Gradients result;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (values[i].defined()) result.push_back({parameters[i], values[i]});
  }
  if (replica == nullptr) return result;
  return detail::sum_in_buckets(*replica, std::move(result), slots_->model().seed());
}

void Optimizer::apply(const Gradients& gradients, Line line) {
  const detail::CalledFrom called(line);
  slots_->check(gradients, kind_);
  Tensor rate;
  for (const auto& [parameter, value] : gradients) {
    if (!value.defined() || detail::is_frozen(parameter)) continue;
    if (!rate.defined()) rate = learning_rate();
    const Tensor received = detail::current_executor().receive_gradient(parameter, value);
    const ParameterGroup* group = group_of(parameter);
    update(parameter, received, group == nullptr || group->rate_factor == 1 ? rate : rate * group->rate_factor);
  }
  if (!rate.defined()) return slots_->note_idle();
  slots_->note_update();
  if (schedule_) updates_.assign(updates_ + 1);
}

Tensor Optimizer::learning_rate(Line line) const {
  const detail::CalledFrom called(line);
  if (!schedule_) return rate_.value();
  const DefaultDType dtype(rate_.dtype());
  const Tensor factor = schedule_(cast(updates_.value(), rate_.dtype()));
  if (factor.type() != rate_.type()) {
    detail::fail(kind_, detail::text("the schedule must return ", rate_.type(), ", but returned ", factor.type()));
  }
  return rate_ * factor;
}

void Optimizer::set_learning_rate(const Operand& rate) {
  const detail::CalledFrom called(rate.line);
  if (rate.number) detail::OptionCheck(kind_, rate.line).not_negative("learning_rate", *rate.number);
  rate_.assign(rate.number ? scalar(*rate.number, rate_.dtype()) : cast(rate.tensor, rate_.dtype()));
}

void Optimizer::add_group(ParameterGroup group, Line line) {
  const detail::OptionCheck check(kind_, line);
  if (!group.contains) check.refuse("a group needs a function that says which parameters it contains");
  check.not_negative("rate_factor", group.rate_factor);
  check.not_negative("weight_decay", group.weight_decay.value_or(0));
  if (slots_->has_updated())
    check.refuse("a group must be added before the first update or `build`, or a trace would miss it");
  groups_.push_back(std::move(group));
}

const ParameterGroup* Optimizer::group_of(const Variable& parameter) const {
  const auto found =
      std::ranges::find_if(groups_, [&](const ParameterGroup& group) { return group.contains(parameter); });
  return found == groups_.end() ? nullptr : &*found;
}

double Optimizer::decay_of(const Variable& parameter, double usual) const {
  const ParameterGroup* group = group_of(parameter);
  return group == nullptr ? usual : group->weight_decay.value_or(usual);
}

Variable Optimizer::slot(const Variable& parameter, std::string_view name, const Type& type) const {
  return slots_->slot(parameter, name, type);
}

}  // namespace lockstep
