#include "lockstep/weight_average.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/updates.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "training/slots.hpp"

namespace lockstep {
namespace {

struct Average {
  Variable value;
  Variable updates;
};

Average average_of(const detail::Slots& slots, const Variable& parameter) {
  return {slots.slot(parameter, "average", parameter.type()), slots.slot(parameter, "average_step", {DType::i64, {}})};
}

}  // namespace

WeightAverage::WeightAverage(const Modules& modules, const WeightAverageOptions& options, Line line)
    : options_(options) {
  detail::OptionCheck("weight_average", line).from_zero_to_one("momentum", options.momentum);
  slots_ = &detail::Slots::add_to(modules, "weight_average", line);
}

void WeightAverage::update(Line line) {
  const detail::CalledFrom called(line);
  for (const Variable& parameter : slots_->covered_parameters()) {
    const Average average = average_of(*slots_, parameter);
    const Tensor weight = parameter.value();
    const Tensor updates = average.updates.value();
    const Tensor moved = detail::flush_denormals(lerp(average.value, weight, 1 - options_.momentum));
    average.value.assign(where(updates > 0, moved, weight));
    average.updates.assign(updates + 1);
  }
}

void WeightAverage::swap_weights(Line line) {
  const detail::CalledFrom called(line);
  for (const Variable& parameter : slots_->covered_parameters()) {
    const Average average = average_of(*slots_, parameter);
    const Tensor weight = parameter.value();
    const Tensor started = average.updates > 0;
    parameter.assign(where(started, average.value, weight));
    average.value.assign(weight);
  }
}

void WeightAverage::use(const std::function<void()>& function, Line line) {
  swap_weights(line);
  try {
    function();
  } catch (...) {
    swap_weights(line);
    throw;
  }
  swap_weights(line);
}

}  // namespace lockstep
