#include "lockstep/weight_average.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/detail/updates.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "training/slots.hpp"

namespace lockstep {
namespace {

struct Average {
  Variable value;
  Variable updates;
};

Average average_of(detail::Slots& slots, const Variable& parameter) {
  return {slots.slot(parameter, "average", parameter.type()), slots.slot(parameter, "average_step", {DType::i64, {}})};
}

detail::Exchange exchange_of(const detail::Slots& slots) {
  return static_cast<detail::Exchange>(detail::current_executor().read_setting(slots.exchange));
}

void set_exchange(const detail::Slots& slots, detail::Exchange exchange) {
  detail::current_executor().write_setting(slots.exchange, static_cast<std::int64_t>(exchange));
}

void refuse_in_use(const detail::Slots& slots, std::string_view call) {
  if (exchange_of(slots) != detail::Exchange::in_use) return;
  detail::fail("weight_average",
               detail::text('`', call, "` cannot be called inside `use`, where the averages are the weights"));
}

void exchange_values(detail::Slots& slots) {
  for (const Variable& parameter : slots.covered_parameters()) {
    const Average average = average_of(slots, parameter);
    const Tensor weight = parameter.value();
    const Tensor started = average.updates > 0;
    parameter.assign(where(started, average.value, weight));
    average.value.assign(weight);
  }
}

}  // namespace

WeightAverage::WeightAverage(const Modules& modules, const WeightAverageOptions& options, detail::DefiningLine line)
    : options_(options) {
  detail::OptionCheck("weight_average", line).from_zero_to_one("momentum", options.momentum);
  slots_ = &detail::Slots::add_to(modules, "weight_average", line);
}

void WeightAverage::update(Line line) {
  const detail::CalledFrom called(line);
  refuse_in_use(*slots_, "update");
  // Whoever goes on averaging after `swap_weights` has made the averages the weights for good.
  set_exchange(*slots_, detail::Exchange::none);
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
  refuse_in_use(*slots_, "swap_weights");
  const bool back = exchange_of(*slots_) == detail::Exchange::by_swap_weights;
  exchange_values(*slots_);
  set_exchange(*slots_, back ? detail::Exchange::none : detail::Exchange::by_swap_weights);
}

void WeightAverage::use(const std::function<void()>& function, Line line) {
  const detail::Exchange before = exchange_of(*slots_);
  if (before == detail::Exchange::in_use) return function();
  const auto exchange = [&](detail::Exchange after) {
    const detail::CalledFrom called(line);
    exchange_values(*slots_);
    set_exchange(*slots_, after);
  };
  exchange(detail::Exchange::in_use);
  try {
    function();
  } catch (...) {
    exchange(before);
    throw;
  }
  exchange(before);
}

}  // namespace lockstep
