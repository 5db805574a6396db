#include "shared_weights.hpp"

#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

/// A product this deep is bound by its arithmetic. Gathering more would only hold more memory.
constexpr std::int64_t enough_rows = 256;

}  // namespace

bool SharedWeights::fits(const History& op) {
  if (!op.op.traits().row_by_row || op.inputs[1].variable == nullptr) return false;
  const Shape& weights = op.inputs[1].type.shape;
  if (weights.rank() != 2) return false;
  const std::int64_t rows = op.inputs[0].type.shape[0];
  // Gathering copies the rows, which must cost less than the pass that it saves.
  return rows > 0 && rows <= enough_rows / 2 && rows * (weights[0] + weights[1]) <= weights.count();
}

void SharedWeights::count(const History& op) { ++uses_of(op).count; }

bool SharedWeights::gather(const History& op, TensorSpan inputs, const Tensor& gradient) {
  const Tensor& rows = inputs[0];
  Uses& uses = uses_of(op);
  if (uses.count < least_uses) return false;
  uses.latest = &op;
  uses.weights = inputs[1];
  uses.rows.push_back(rows);
  uses.gradients.push_back(gradient);
  uses.row_count += rows.dim(0);
  if (uses.row_count >= enough_rows) hand_over(uses);
  return true;
}

void SharedWeights::finish() {
  for (Uses& uses : uses_) {
    if (uses.row_count > 0) hand_over(uses);
  }
}

SharedWeights::Uses& SharedWeights::uses_of(const History& op) {
  std::string key;
  op.op.append_key(key);
  const auto [known, first] = indices_.try_emplace({op.inputs[1].variable, std::move(key)}, uses_.size());
  return first ? uses_.emplace_back() : uses_[known->second];
}

void SharedWeights::hand_over(Uses& uses) {
  const History& op = *uses.latest;
  const Override<Site> at_op(context().site, op.site);
  const Tensor rows = concat(std::exchange(uses.rows, {}), 0);
  const Tensor gradients = concat(std::exchange(uses.gradients, {}), 0);
  uses.row_count = 0;
  receiver_(op.inputs[1], gradient_of(op, rows, std::exchange(uses.weights, {}), gradients));
}

Tensor SharedWeights::gradient_of(const History& op, const Tensor& rows, const Tensor& weights,
                                  const Tensor& gradients) {
  const Override<Site> at_op(context().site, op.site);
  // Of the weights and the output, the rule needs the types alone.
  return op.op.gradient({Tensors{rows, weights}, {&gradients, 1}, {&gradients, 1}, {false, true}})[1];
}

}  // namespace lockstep::detail
