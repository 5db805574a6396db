#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "history.hpp"

namespace lockstep::detail {

/// The gradient of a matrix of weights that many short products share, as in a recurrence. A product of its own for
/// each use would pass over the whole gradient to add a few rows' worth, so the rows are gathered into long products.
/// Only shapes and counts decide, which both modes see alike.
class SharedWeights {
 public:
  /// Takes a part of the gradient of `weights`.
  using Receiver = std::function<void(const TensorData& weights, const Tensor& gradient)>;
  explicit SharedWeights(Receiver receiver) : receiver_(std::move(receiver)) {}

  static constexpr int least_uses = 4;

  /// The gradient of the weights, from the rows of several uses and the gradients of what they made.
  static Tensor gradient_of(const History& op, const Tensor& rows, const Tensor& weights, const Tensor& gradients);
  /// Whether the op works on a few rows, one by one, and its second input is read from a variable.
  static bool fits(const History& op);
  /// Called for each op that fits, before any is gathered.
  void count(const History& op);
  /// Whether it takes over the gradient of the op's second input. The op must fit, and live until `finish`.
  bool gather(const History& op, TensorSpan inputs, const Tensor& gradient);
  /// Hands over what is still gathered.
  void finish();

 private:
  struct Uses {
    int count = 0;
    const History* latest = nullptr;
    Tensor weights;
    Tensors rows;
    Tensors gradients;
    std::int64_t row_count = 0;
  };

  Uses& uses_of(const History& op);
  void hand_over(Uses& uses);

  Receiver receiver_;
  /// In the order of their first use, since an order of addresses would differ from run to run.
  std::vector<Uses> uses_;
  /// By the variable, and the op.
  std::map<std::pair<const VariableState*, std::string>, std::size_t> indices_;
};

}  // namespace lockstep::detail
