#include "sides/program/gradient_taps.hpp"

#include "lockstep/grad.hpp"
#include "lockstep/ops/arithmetic.hpp"

namespace lockstep::parity {

void GradientTaps::begin_turn(Values given) {
  given_ = std::move(given);
  updates_.clear();
  received_.clear();
}

Values GradientTaps::end_turn() {
  given_.clear();
  return std::exchange(received_, {});
}

Key GradientTaps::upcoming_key(const Key& parameter, int later) {
  return gradient_key(parameter, updates_[parameter] + later + 1);
}

const Tensor* GradientTaps::given_for(const Update& update, const Shape& shape) {
  const Tensor* given = find(given_, upcoming_key(update.first, update.second));
  return given != nullptr && given->shape() == shape ? given : nullptr;
}

void GradientTaps::load(const Update& update, const Tap& tap) {
  const Tensor* given = given_for(update, tap.own.shape());
  if (given != nullptr) tap.given.assign(cast(*given, tap.given.dtype()));
  tap.use_given.assign(scalar(given != nullptr ? 1 : 0, DType::boolean));
}

void GradientTaps::load() {
  if (!follower_) return;
  const detail::OutsideStep outside;
  for (const auto& [update, tap] : taps_) load(update, tap);
}

void GradientTaps::collect(const Log& call) {
  const detail::OutsideStep outside;
  std::map<Key, int> earlier;
  for (const Node& node : call.nodes) {
    if (node.kind != Node::Kind::receive) continue;
    const Key& parameter = node.variable->key;
    received_.emplace(upcoming_key(parameter, 0), taps_.at({parameter, earlier[parameter]++}).own.value());
    ++updates_[parameter];
  }
}

Tensor GradientTaps::in_step(const VariableInfo& parameter, int earlier, const Tensor& gradient) {
  const auto [place, first] = taps_.try_emplace({parameter.key, earlier});
  Tap& tap = place->second;
  if (first) {
    const detail::OutsideStep outside;
    const Tensor nothing = zeros_like(gradient);
    tap = {Variable(nothing), Variable(nothing), Variable(scalar(0, DType::boolean))};
    load(place->first, tap);
    if (!follower_) tap.given = {};
  }
  tap.own.assign(gradient);
  return follower_ ? where(tap.use_given, tap.given, gradient) : gradient;
}

Tensor GradientTaps::on_host(const VariableInfo& parameter, const Tensor& gradient) {
  const detail::OutsideStep outside;
  const Tensor* given = given_for({parameter.key, 0}, gradient.shape());
  received_.emplace(upcoming_key(parameter.key, 0), gradient);
  ++updates_[parameter.key];
  return stop_gradient(given == nullptr ? gradient : cast(*given, gradient.dtype()));
}

}  // namespace lockstep::parity
