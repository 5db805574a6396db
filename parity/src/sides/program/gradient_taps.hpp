#pragma once

#include <map>
#include <utility>

#include "sides/program/log.hpp"

namespace lockstep::parity {

/// Takes down the gradients that optimizers receive, and can hand them another side's in their place. Both go through
/// variables, so they work the same in a trace.
class GradientTaps {
 public:
  /// Only the steps of a `follower` contain the ops that choose between two gradients.
  explicit GradientTaps(bool follower) : follower_(follower) {}

  /// `given` has the gradients to apply in this turn of the training loop; where it has none, the side's own are.
  void begin_turn(Values given);
  Values end_turn();

  /// Before and after each call of a step.
  void load();
  void collect(const Log& call);

  /// Within a step, for the update of a parameter that the call has already updated `earlier` times.
  Tensor in_step(const VariableInfo& parameter, int earlier, const Tensor& gradient);
  /// For an update outside any step.
  Tensor on_host(const VariableInfo& parameter, const Tensor& gradient);

 private:
  struct Tap {
    Variable own;
    Variable given;
    Variable use_given;
  };
  /// A parameter, and how many of its updates come before in one call of a step.
  using Update = std::pair<Key, int>;

  /// The name of an update that comes `later` updates after the next.
  Key upcoming_key(const Key& parameter, int later);
  const Tensor* given_for(const Update& update, const Shape& shape);
  void load(const Update& update, const Tap& tap);

  bool follower_;
  std::map<Update, Tap> taps_;
  std::map<Key, int> updates_;
  Values given_;
  Values received_;
};

}  // namespace lockstep::parity
