#include "lockstep/optimizers.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/updates.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace {

// Options are checked before the base class adds anything to the model. Each function returns the learning rate.

double checked(const SGDOptions& options, Line line) {
  const detail::OptionCheck check("sgd", line);
  check.below_one("momentum", options.momentum);
  check.not_negative("l2_penalty", options.l2_penalty);
  if (options.nesterov && options.momentum == 0) check.refuse("nesterov needs a momentum above 0");
  return options.learning_rate;
}

double checked(const AdamOptions& options, double weight_decay, Line line) {
  const detail::OptionCheck check("adam", line);
  check.below_one("beta1", options.beta1);
  check.below_one("beta2", options.beta2);
  check.not_negative("epsilon", options.epsilon);
  check.not_negative("l2_penalty", options.l2_penalty);
  check.not_negative("weight_decay", weight_decay);
  return options.learning_rate;
}

double checked(const RMSpropOptions& options, Line line) {
  const detail::OptionCheck check("rmsprop", line);
  check.below_one("rho", options.rho);
  check.below_one("momentum", options.momentum);
  check.not_negative("epsilon", options.epsilon);
  check.not_negative("l2_penalty", options.l2_penalty);
  return options.learning_rate;
}

Tensor with_penalty(const Tensor& gradient, const Tensor& weight, double l2_penalty) {
  return l2_penalty == 0 ? gradient : gradient + l2_penalty * weight;
}

/// Stores and returns kept * slot + added.
Tensor decay_and_add(const Variable& slot, double kept, const Tensor& added) {
  Tensor next = detail::flush_denormals(kept * slot + added);
  slot.assign(next);
  return next;
}

/// A penalty makes a weight without gradient decay for ever.
void descend(const Variable& parameter, const Tensor& moved, double l2_penalty) {
  parameter.assign(l2_penalty == 0 ? moved : detail::flush_denormals(moved));
}

}  // namespace

SGD::SGD(const Modules& modules, const SGDOptions& options, detail::DefiningLine line)
    : Optimizer("sgd", modules, checked(options, line), options.schedule, options.unreached, line), options_(options) {}

void SGD::update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) {
  const Tensor weight = parameter.value();
  Tensor direction = with_penalty(gradient, weight, decay_of(parameter, options_.l2_penalty));
  if (options_.momentum > 0) {
    const Tensor velocity = decay_and_add(slot(parameter, "momentum", weight.type()), options_.momentum, direction);
    direction = options_.nesterov ? direction + options_.momentum * velocity : velocity;
  }
  descend(parameter, weight - rate * direction, options_.l2_penalty);
}

Adam::Adam(const Modules& modules, const AdamOptions& options, detail::DefiningLine line)
    : Adam(modules, options, std::nullopt, line) {}

Adam::Adam(const Modules& modules, const AdamOptions& options, std::optional<double> weight_decay, Line line)
    : Optimizer("adam", modules, checked(options, weight_decay.value_or(0), line), options.schedule, options.unreached,
                line),
      options_(options),
      weight_decay_(weight_decay) {}

void Adam::update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) {
  const Variable m = slot(parameter, "m", parameter.type());
  const Variable v = slot(parameter, "v", parameter.type());
  const Variable step = slot(parameter, "step", {DType::i64, {}});
  const double l2_penalty = weight_decay_ ? options_.l2_penalty : decay_of(parameter, options_.l2_penalty);
  // A read would keep the weight from being updated in place.
  const Tensor penalized = l2_penalty == 0 ? gradient : with_penalty(gradient, parameter.value(), l2_penalty);
  detail::apply_adam({parameter, m, v, step}, penalized, rate,
                     {.beta1 = options_.beta1,
                      .beta2 = options_.beta2,
                      .epsilon = options_.epsilon,
                      .weight_decay = weight_decay_ ? decay_of(parameter, *weight_decay_) : 0,
                      .epsilon_before_correction = options_.epsilon_place == AdamEpsilon::before_correction});
}

AdamW::AdamW(const Modules& modules, const AdamWOptions& options, detail::DefiningLine line)
    : Adam(modules,
           {.learning_rate = options.learning_rate,
            .beta1 = options.beta1,
            .beta2 = options.beta2,
            .epsilon = options.epsilon,
            .epsilon_place = options.epsilon_place,
            .schedule = options.schedule,
            .unreached = options.unreached},
           options.weight_decay, line) {}

RMSprop::RMSprop(const Modules& modules, const RMSpropOptions& options, detail::DefiningLine line)
    : Optimizer("rmsprop", modules, checked(options, line), options.schedule, options.unreached, line),
      options_(options) {}

void RMSprop::update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) {
  const Tensor weight = parameter.value();
  const Tensor penalized = with_penalty(gradient, weight, decay_of(parameter, options_.l2_penalty));
  const Tensor mean_square =
      decay_and_add(slot(parameter, "square", weight.type()), options_.rho, (1 - options_.rho) * square(penalized));
  const bool inside = options_.epsilon_place == RMSpropEpsilon::inside_root;
  Tensor direction = penalized / (inside ? sqrt(mean_square + options_.epsilon) : sqrt(mean_square) + options_.epsilon);
  if (options_.momentum > 0) {
    direction = decay_and_add(slot(parameter, "momentum", weight.type()), options_.momentum, direction);
  }
  descend(parameter, weight - rate * direction, options_.l2_penalty);
}

}  // namespace lockstep
