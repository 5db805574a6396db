#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "sides/program/log.hpp"

namespace lockstep::parity {

/// Takes down what happens in a step as it runs: the rounds of its loops, and the gradients that optimizers receive,
/// for which it can hand them another side's. Each tap is an op, so it works the same in a graph.
class Taps {
 public:
  /// `given` has the gradients to apply in this turn of the training loop; where it has none, the side's own are.
  void begin_turn(Values given, DType dtype);
  Values end_turn();

  /// A call that throws is not ended, and then leaves nothing.
  void begin_call();
  /// Gives the numbers of the rounds that have run, in order.
  std::vector<int> end_call();

  /// Within a step.
  void tap_round(int number);
  Tensor tap_gradient(const Key& parameter, const Tensor& gradient);
  /// For an update outside any step.
  Tensor on_host(const Key& parameter, const Tensor& gradient);

 private:
  using Listener = std::function<Tensor(const Tensor& value)>;

  /// The listener gets a copy of the value whenever the op runs, and gives its result.
  Tensor tap(std::string label, const Tensor& value, Listener listener);
  /// Gives the gradient to apply.
  Tensor receive(const Key& parameter, const Tensor& gradient);

  /// Each tap reads and writes it, so that no pass drops, merges or moves one. Calling it an effect would do that too,
  /// but keep weights from being updated in place.
  Variable order_{scalar(0, DType::boolean)};
  Values given_;
  Values received_;
  std::map<Key, int> updates_;
  // Of the current call.
  Values received_in_call_;
  std::map<Key, int> updates_in_call_;
  std::vector<int> rounds_;
};

}  // namespace lockstep::parity
