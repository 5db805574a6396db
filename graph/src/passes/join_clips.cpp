// `clip(x, low, high)` is two comparisons and two choices, and so is its gradient. After a batch norm, as in ReLU6, its
// kernels do both on the way.
#include <algorithm>
#include <bit>
#include <span>
#include <unordered_map>

#include "ops/elementwise.hpp"
#include "ops/normalization.hpp"
#include "passes/passes.hpp"

namespace lockstep::detail {
namespace {

class ClipFinder {
 public:
  /// A batch norm, and a clip of its output between two numbers.
  struct Clipped {
    Node* norm;
    Bounds bounds;
    /// The two masks and the value between the two choices.
    ValueId below, raised, above;
  };

  explicit ClipFinder(Graph& graph) : producers_(graph.value_count) {
    for (Node& node : graph.nodes) producers_[node.outputs.front().value] = &node;
    for (const auto& [value, tensor] : graph.constants) {
      if (tensor.dtype() == DType::f32 && tensor.count() == 1) numbers_.emplace(value, tensor.values<float>()[0]);
    }
  }

  /// The operands, if the value is this function of them.
  const std::vector<Use>* operands(ValueId value, Function function) const {
    const Node* node = producers_[value];
    const auto* op = node == nullptr ? nullptr : node->op.as<Elementwise>();
    return op != nullptr && op->function == function ? &node->inputs : nullptr;
  }

  /// From the mask of the upper bound.
  std::optional<Clipped> clip_with(ValueId above) const {
    const auto* upper = operands(above, Function::less);
    const auto* raising = upper == nullptr ? nullptr : operands(upper->at(1).value, Function::where);
    const auto* lower = raising == nullptr ? nullptr : operands(raising->at(0).value, Function::less);
    if (lower == nullptr || lower->at(0).value != raising->at(2).value || lower->at(1).value != raising->at(1).value)
      return std::nullopt;
    Node* norm = producers_[lower->at(0).value];
    const auto* op = norm == nullptr ? nullptr : norm->op.as<BatchNormOp>();
    const auto low = numbers_.find(lower->at(1).value);
    const auto high = numbers_.find(upper->at(0).value);
    if (op == nullptr || op->relu || norm->outputs[0].type.shape.count() == 0 || low == numbers_.end() ||
        high == numbers_.end())
      return std::nullopt;
    const Clipped found{norm, {low->second, high->second}, raising->at(0).value, upper->at(1).value, above};
    return low->second <= high->second ? std::optional(found) : std::nullopt;
  }

  /// The operands, if the value is `where(mask, 0, gradient)` and nothing is broadcast but the zero.
  const std::vector<Use>* gate(ValueId value) const {
    const auto* choice = operands(value, Function::where);
    const auto zero = choice == nullptr ? numbers_.end() : numbers_.find(choice->at(1).value);
    const bool is_gate = zero != numbers_.end() && std::bit_cast<std::uint32_t>(zero->second) == 0 &&
                         choice->at(0).type.shape == choice->at(2).type.shape;
    return is_gate ? choice : nullptr;
  }

 private:
  std::vector<Node*> producers_;
  std::unordered_map<ValueId, float> numbers_;
};

void join_to_gradients(Graph& graph) {
  const ClipFinder finder(graph);
  for (Node& node : graph.nodes) {
    const auto* op = node.op.as<BatchNormGradient>();
    const auto* lower = op == nullptr || op->gates.after ? nullptr : finder.gate(node.inputs[0].value);
    const auto* upper = lower == nullptr ? nullptr : finder.gate(lower->at(2).value);
    const auto clip = upper == nullptr ? std::nullopt : finder.clip_with(upper->at(0).value);
    if (!clip || clip->below != lower->at(0).value) continue;
    const Node& norm = *clip->norm;
    const std::array own{norm.inputs[0], norm.inputs[1], norm.outputs[1], norm.outputs[2]};
    if (!std::ranges::equal(own, std::span(node.inputs).subspan(1, 4), {}, &Use::value, &Use::value)) continue;
    BatchNormGradient joined = *op;
    joined.gates.clip = clip->bounds;
    node.op = joined;
    node.inputs[0].value = upper->at(2).value;
    node.inputs.push_back(norm.inputs[2]);
  }
}

void join_to_norms(Graph& graph) {
  const ClipFinder finder(graph);
  const std::vector<int> uses = count_uses(graph);
  for (Node& node : graph.nodes) {
    const auto* choice = finder.operands(node.outputs[0].value, Function::where);
    const auto clip = choice == nullptr ? std::nullopt : finder.clip_with(choice->at(0).value);
    if (!clip || choice->at(2).value != clip->raised ||
        choice->at(1).value != finder.operands(clip->above, Function::less)->at(0).value)
      continue;
    Use& output = clip->norm->outputs[0];
    if (uses[output.value] != 2 || uses[clip->below] != 1 || uses[clip->raised] != 2 || uses[clip->above] != 1 ||
        node.outputs[0].type.shape.count() != output.type.shape.count())
      continue;
    BatchNormOp joined = *clip->norm->op.as<BatchNormOp>();
    if (joined.clip) continue;
    joined.clip = clip->bounds;
    clip->norm->op = joined;
    // The clip's own nodes are now a ring that nothing uses.
    std::swap(output.value, node.outputs[0].value);
  }
}

}  // namespace

Graph join_clips(Graph graph) {
  join_to_gradients(graph);
  graph = drop_unused(std::move(graph));
  join_to_norms(graph);
  return drop_unused(std::move(graph));
}

}  // namespace lockstep::detail
