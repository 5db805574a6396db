#include <algorithm>

#include "diagnosis/changes.hpp"

namespace lockstep::parity {
namespace {

using Part = Edit::Part;

void take_content(const Node& ours, Node& node) {
  node.op = ours.op;
  node.data = ours.data;
  node.payload = ours.payload;
}

/// What `roots` depend on, each node after its inputs and otherwise in the order that they had.
Trace in_order(std::vector<Node> nodes, const std::vector<bool>& roots, std::vector<int>* new_places = nullptr) {
  std::vector<bool> used(nodes.size());
  std::vector<int> pending;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (roots[index]) pending.push_back(index);
  }
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    if (used[index]) continue;
    used[index] = true;
    for (const Value input : nodes[index].inputs) pending.push_back(input.node);
  }

  Trace sorted;
  std::vector<int> places(nodes.size(), none);
  std::vector<bool> open(nodes.size());
  for (int start = 0; start < std::ssize(nodes); ++start) {
    if (used[start] && places[start] == none) pending = {start};
    while (!pending.empty()) {
      Node& node = nodes[pending.back()];
      open[pending.back()] = true;
      const auto waiting = std::ranges::find_if(node.inputs, [&](Value input) { return places[input.node] == none; });
      if (waiting != node.inputs.end()) {
        if (open[waiting->node]) throw Error("the patched step would depend on itself");
        pending.push_back(waiting->node);
        continue;
      }
      for (Value& input : node.inputs) input.node = places[input.node];
      places[pending.back()] = sorted.size();
      node.unused = false;
      sorted.nodes.push_back(std::move(node));
      pending.pop_back();
    }
  }
  if (new_places != nullptr) *new_places = std::move(places);
  return sorted;
}

/// The right's nodes, then the left's, whose operands refer to their partners where they have any.
std::vector<Node> nodes_of_both(const Alignment& alignment) {
  const auto& [left, right, equal] = alignment;
  std::vector<Node> nodes = right.trace.nodes;
  for (int index = 0; index < left.trace.size(); ++index) {
    for (Value& input : nodes.emplace_back(left[index]).inputs) {
      const int partner = left.partners[input.node];
      input.node = partner != none ? partner : right.trace.size() + input.node;
    }
    if (left.partners[index] == none) continue;
    Node& partner = nodes[left.partners[index]];
    if (left[index].differentiable) partner.differentiable = true;
    // A patch may lead a gradient to a rule that ran on the left only.
    if (left[index].has_rule() && partner.op && partner.op->rule && !partner.has_rule() &&
        partner.inputs.size() == left[index].inputs.size()) {
      take_content(left[index], partner);
    }
  }
  return nodes;
}

}  // namespace

Trace side_by_side(const Alignment& alignment, const std::set<int>& on_left, const std::set<int>& on_right) {
  std::vector<Node> nodes = nodes_of_both(alignment);
  std::vector<bool> roots(nodes.size());
  const auto add_result = [&](int node, Key key) {
    nodes.push_back({.kind = Node::Kind::result, .inputs = {{node}}, .key = std::move(key)});
    roots.push_back(true);
  };
  for (const int node : on_left) add_result(alignment.right.trace.size() + node, probe_key(Which::left, node));
  for (const int node : on_right) add_result(node, probe_key(Which::right, node));
  return in_order(std::move(nodes), roots);
}

Trace in_flow_order(std::vector<Node> nodes) {
  std::vector<bool> roots(nodes.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) roots[index] = nodes[index].kind == Node::Kind::result;
  return in_order(std::move(nodes), roots);
}

Trace splice(const Alignment& alignment, std::span<const Edit> edits, std::vector<int>* places) {
  const int offset = alignment.right.trace.size();
  std::vector<Node> nodes = nodes_of_both(alignment);
  std::vector<bool> roots(nodes.size());
  for (int index = 0; index < offset; ++index) roots[index] = nodes[index].kind == Node::Kind::result;

  for (const Edit& edit : edits) {
    if (edit.part == Part::presence) {
      roots[edit.left == none ? edit.right : offset + edit.left] = edit.left != none;
      continue;
    }
    const Node& ours = nodes[offset + edit.left];
    Node& node = nodes[edit.right];
    for (const std::string_view name : edit.attributes) node.set_attribute(name, *ours.op->find(name));
    if (edit.part == Part::operand) node.inputs[edit.slot] = ours.inputs[edit.slot];
    if (edit.part == Part::content || edit.part == Part::operands) take_content(ours, node);
    if (edit.part == Part::operands) {
      node.inputs = ours.inputs;
      node.targets = ours.targets;
      node.seeds = ours.seeds;
    }
  }
  return in_order(std::move(nodes), roots, places);
}

}  // namespace lockstep::parity
