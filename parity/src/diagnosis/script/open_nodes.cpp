#include "diagnosis/script/open_nodes.hpp"

#include <algorithm>

namespace lockstep::parity::script {
namespace {

/// Of each side, from the first op that differs.
constexpr std::size_t most_open = 600;

/// The payloads of both sides' trained tensors, which stay with them in any trace, paired or not.
std::set<const void*> weights_of(const Scripts& scripts) {
  std::set<const void*> weights;
  for (const Which side : both_sides) {
    for (const StateTensor& tensor : scripts[side].state) {
      if (tensor.update == nullptr) continue;
      const Node* node = &scripts[side].trace[tensor.before.node];
      // One that was copied from another tensor is read from that.
      for (; only_moves(*node); node = &scripts[side].trace[node->inputs.back().node])
        weights.insert(node->payload.get());
      weights.insert(node->payload.get());
    }
  }
  return weights;
}

}  // namespace

bool has_several_values(const Node& node) { return node.op && !is_stop(node) && payload_of(node).outputs.size() > 1; }

bool only_moves(const Node& node) {
  return node.op && (payload_of(node).is_view || node.op->name == copy_op || is_stop(node));
}

bool takes_marked(const Node& node, const std::vector<bool>& marks) {
  return std::ranges::any_of(node.inputs, [&](Value input) -> bool { return marks[input.node]; });
}

OpenNodes::OpenNodes(const Scripts& scripts, const Trace& trace, const NodeValues& values, const std::set<Key>& results,
                     Vouching vouching)
    : is_witness(trace.nodes.size()), is_weight(trace.nodes.size()) {
  const std::set<const void*> weights = weights_of(scripts);
  std::vector<bool> is_open(trace.nodes.size());
  std::vector<bool> is_vouched(trace.nodes.size());
  for (int index = trace.size() - 1; index >= 0; --index) {
    const Node& node = trace[index];
    const bool is_result = node.kind == Node::Kind::result && results.contains(*node.key);
    const bool is_forward = site_of(node).stage == Stage::forward;
    const bool vouches = vouching == Vouching::on && values.matched[index] && node.op && ulp_of(node) > 0 &&
                         !only_moves(node) && node.shape.count() > 1;
    const bool is_misplaced = values.matched[index] && only_moves(node) && !values.equal[index];
    is_open[index] = is_open[index] && !weights.contains(node.payload.get()) &&
                     (is_misplaced || (!values.matched[index] && !is_vouched[index]) || has_several_values(node));
    for (const Value input : node.inputs) {
      is_open[input.node] = is_open[input.node] || is_open[index] || is_result;
      is_vouched[input.node] = is_vouched[input.node] || (is_forward && (is_vouched[index] || vouches));
      is_witness[input.node] = is_witness[input.node] || is_result;
    }
  }
  for (int index = 0; index < trace.size() && nodes.size() < most_open; ++index) {
    const Node& node = trace[index];
    is_weight[index] =
        weights.contains(node.payload.get()) || (only_moves(node) && !is_stop(node) && takes_marked(node, is_weight));
    if (is_stop(node) ? takes_marked(node, is_witness) && node.op->find("output") != nullptr
                      : takes_marked(node, is_weight) && !is_weight[index])
      is_witness[index] = true;
    if (is_open[index] || (is_witness[index] && node.op == nullptr)) nodes.push_back(index);
  }
}

}  // namespace lockstep::parity::script
