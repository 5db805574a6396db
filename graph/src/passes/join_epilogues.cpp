#include <algorithm>

#include "ops/convolution.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/normalization.hpp"
#include "ops/sparse_update.hpp"
#include "passes/passes.hpp"

namespace lockstep::detail {
namespace {

bool is_fast(const Node& node) {
  const auto filled = [](const Use& use) { return use.type.dtype == DType::f32 && use.type.shape.count() > 0; };
  return std::ranges::all_of(node.inputs, filled) && std::ranges::all_of(node.outputs, filled);
}

/// The slope, if the node is this function of f32 operands that all have its shape.
FusedRelu slope_of(const Node* node, Function function) {
  const auto* op = node == nullptr ? nullptr : node->op.as<Elementwise>();
  if (op == nullptr || op->function != function || !is_fast(*node)) return std::nullopt;
  if (node->inputs.front().type != node->inputs.back().type) return std::nullopt;
  return static_cast<float>(op->parameter);
}

template <class Definition>
bool take_relu(Node& node, FusedRelu relu) {
  const auto* op = node.op.as<Definition>();
  if (op == nullptr || op->relu) return false;
  Definition joined = *op;
  joined.relu = relu;
  node.op = joined;
  return true;
}

/// A node that is absorbed swaps its output with the one that absorbs it. Nothing then uses it, and the next
/// `drop_unused` removes it.
class Joiner {
 public:
  explicit Joiner(Graph& graph) : uses_(count_uses(graph)), producers_(graph.value_count), users_(graph.value_count) {
    for (Node& node : graph.nodes) {
      for (const Use& input : node.inputs) users_[input.value] = &node;
      producers_[node.outputs.front().value] = &node;
    }
  }

  void join(Node& node) {
    if (const std::optional<Op> sparse = with_sparse_gradient(node.op)) join_scatter(node, *sparse);
    if (!is_fast(node)) return;
    if (const auto* gradient = node.op.as<BatchNormGradient>()) {
      join_gates(node, *gradient);
    } else if (const auto* second = node.op.as<BatchNormSecondGradient>()) {
      join_gates(node, *second);
    } else if (const auto* op = node.op.as<Elementwise>(); op != nullptr && op->function == Function::add) {
      if (!join_addend(node, 1)) join_addend(node, 0);
    } else if (Node* user = only_user(node); const FusedRelu slope = slope_of(user, Function::relu)) {
      if (take_relu<Convolution>(node, slope) || take_relu<ConvolutionInputGradient>(node, slope) ||
          take_relu<BatchNormOp>(node, slope) || take_relu<Normalize>(node, slope)) {
        absorb(node, *user);
      }
    }
  }

 private:
  /// The one node that uses the first output, as its first input.
  Node* only_user(const Node& node) const {
    const ValueId value = node.outputs[0].value;
    Node* user = users_[value];
    return uses_[value] == 1 && user != nullptr && user->inputs[0].value == value ? user : nullptr;
  }

  void absorb(Node& node, Node& user) {
    std::swap(node.outputs[0].value, user.outputs[0].value);
    producers_[node.outputs[0].value] = &node;
  }

  /// The batch norm, with its ReLU joined, whose output gates the gradient in `node.inputs[first]`. The four
  /// inputs after that one must be its x, gamma, mean and variance.
  const Node* gating_norm(const Node& node, std::size_t first) const {
    const Node* gate = producers_[node.inputs[first].value];
    const FusedRelu slope = slope_of(gate, Function::relu_gradient);
    const Node* norm = slope ? producers_[gate->inputs[1].value] : nullptr;
    const auto* op = norm == nullptr ? nullptr : norm->op.as<BatchNormOp>();
    if (op == nullptr || op->relu != slope) return nullptr;
    const std::array own{norm->inputs[0], norm->inputs[1], norm->outputs[1], norm->outputs[2]};
    return std::ranges::equal(own, std::span(node.inputs).subspan(first + 1, 4), {}, &Use::value, &Use::value)
               ? norm
               : nullptr;
  }

  /// Takes the gradient from before its gate, and beta, with which the kernel works the gate out again.
  FusedRelu bypass_gate(Node& node, std::size_t first, const Node& norm) {
    ValueId& gradient = node.inputs[first].value;
    gradient = producers_[gradient]->inputs[0].value;
    ++uses_[gradient];
    node.inputs.push_back(norm.inputs[2]);
    ++uses_[norm.inputs[2].value];
    return norm.op.as<BatchNormOp>()->relu;
  }

  void join_gates(Node& node, BatchNormGradient op) {
    if (const Node* norm = gating_norm(node, 0)) op.gates.after = bypass_gate(node, 0, *norm);
    Node* user = only_user(node);
    if (const FusedRelu slope = slope_of(user, Function::relu_gradient);
        slope && user->inputs[1].value == node.inputs[1].value) {
      op.gates.before = slope;
      absorb(node, *user);
    }
    node.op = op;
  }

  void join_gates(Node& node, BatchNormSecondGradient op) {
    const Node* norm = gating_norm(node, 3);
    if (norm == nullptr) return;
    // The kernel gates its first output too, so that must be what happens to it anyway, unless it is unused.
    if (uses_[node.outputs[0].value] != 0) {
      Node* user = only_user(node);
      const bool gated = slope_of(user, Function::relu_gradient) == norm->op.as<BatchNormOp>()->relu &&
                         user->inputs[1].value == norm->outputs[0].value;
      if (!gated) return;
      absorb(node, *user);
    }
    op.after = bypass_gate(node, 3, *norm);
    node.op = op;
  }

  /// Spares an update the dense gradient of an embedding, if nothing else reads that.
  void join_scatter(Node& update, const Op& sparse) {
    const Use gradient = update.inputs[gradient_input];
    const Node* scatter = producers_[gradient.value];
    if (scatter == nullptr || !scatters_rows(scatter->op) || uses_[gradient.value] != 1) return;
    if (gradient.type.dtype != DType::f32 || scatter->inputs[0].type.shape.count() == 0) return;
    update.op = sparse;
    update.inputs[gradient_input] = scatter->inputs[0];
    update.inputs.push_back(scatter->inputs[1]);
    for (const Use& input : scatter->inputs) ++uses_[input.value];
  }

  /// Turns an addition into the matmul that makes its operand `side`.
  bool join_addend(Node& sum, std::size_t side) {
    const Use product = sum.inputs[side];
    const Use other = sum.inputs[1 - side];
    const Node* source = producers_[product.value];
    const auto* op = source == nullptr ? nullptr : source->op.as<Matmul>();
    if (op == nullptr || op->addend != Addend::none || uses_[product.value] != 1 || !is_fast(*source)) return false;
    const Type made = source->outputs[0].type;
    if (sum.outputs[0].type.shape.count() != made.shape.count()) return false;

    const auto last = [](const Type& type) { return type.shape.rank() == 0 ? 1 : *(type.shape.end() - 1); };
    const std::int64_t count = other.type.shape.count();
    const bool row = count == last(made) && last(other.type) == count && last(product.type) == count;
    if (count != made.shape.count() && !row) return false;

    Matmul joined = *op;
    joined.addend = count == made.shape.count() ? Addend::matrix : Addend::row;
    sum = {joined, {source->inputs[0], source->inputs[1], other}, {{sum.outputs[0].value, made}}, source->site};
    return true;
  }

  /// By value. The counts are never too low.
  std::vector<int> uses_;
  /// Of first outputs only.
  std::vector<Node*> producers_;
  std::vector<Node*> users_;
};

}  // namespace

Graph join_epilogues(Graph graph) {
  Joiner joiner(graph);
  for (Node& node : graph.nodes) joiner.join(node);
  return graph;
}

}  // namespace lockstep::detail
