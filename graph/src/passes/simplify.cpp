#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "lockstep/detail/compute.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "passes/passes.hpp"

namespace lockstep::detail {
namespace {

/// Drops each node for which `replacements` gives values to use in place of its outputs.
template <class Replacements>
Graph replace_nodes(Graph graph, const Replacements& replacements) {
  std::vector<ValueId> renamed(graph.value_count);
  std::iota(renamed.begin(), renamed.end(), 0);
  std::vector<Node> kept;
  // Reserved, so that `replacements` may point into the nodes that are kept.
  kept.reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    for (Use& input : node.inputs) input.value = renamed[input.value];
    const Node& candidate = kept.emplace_back(std::move(node));
    const Use* others = replacements(candidate);
    if (others == nullptr) continue;
    for (const Use& output : candidate.outputs) renamed[output.value] = (others++)->value;
    kept.pop_back();
  }
  graph.nodes = std::move(kept);
  for_each_escape(graph, [&](ValueId& value) { value = renamed[value]; });
  return graph;
}

}  // namespace

Graph remove_views(Graph graph) {
  return replace_nodes(std::move(graph),
                       [](const Node& node) { return node.op.traits().view ? node.inputs.data() : nullptr; });
}

Graph merge_common_values(Graph graph) {
  std::unordered_map<std::string, const Use*> known;
  std::string key;
  return replace_nodes(std::move(graph), [&](const Node& node) -> const Use* {
    const Traits traits = node.op.traits();
    if (node.body || (traits.effect && !traits.repeats)) return nullptr;
    key.clear();
    if (traits.effect) key = to_string(node.site);
    append_key(key, node);
    const auto [place, first] = known.try_emplace(key, node.outputs.data());
    return first ? nullptr : place->second;
  });
}

Graph drop_unused(Graph graph) {
  std::vector<bool> needed(graph.value_count);
  for_each_escape(graph, [&](ValueId value) { needed[value] = true; });
  for (const Node& node : std::views::reverse(graph.nodes)) mark_inputs_if_needed(node, needed);
  std::erase_if(graph.nodes, [&](const Node& node) { return !is_needed(node, needed); });
  std::erase_if(graph.constants, [&](const KnownValue& constant) { return !needed[constant.value]; });
  return graph;
}

Graph fold_constants(Graph graph) {
  // Larger values are cheaper to make again, inside a fused group, than to keep and read.
  constexpr std::int64_t most_elements = 256;
  const OutsideStep outside;
  std::unordered_map<ValueId, Tensor> known;
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    const bool constant =
        !node.body && !node.op.traits().effect &&
        std::ranges::all_of(node.inputs, [&](const Use& use) { return known.contains(use.value); }) &&
        std::ranges::all_of(node.outputs, [](const Use& use) { return use.type.shape.count() <= most_elements; });
    if (!constant) {
      kept.push_back(std::move(node));
      continue;
    }
    Tensors inputs;
    for (const auto& [value, type] : node.inputs)
      inputs.push_back(make_tensor(type, data_of(known.at(value)).buffer, 0));
    Tensors outputs;
    try {
      outputs = compute(node.op, inputs, types_of(node.outputs));
    } catch (const Error&) {
      // It fails again in its turn, with its line, unless an earlier op does so first as in eager mode.
      kept.push_back(std::move(node));
      continue;
    }
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      known.emplace(node.outputs[index].value, outputs[index]);
      graph.constants.push_back({node.outputs[index].value, outputs[index]});
    }
  }
  graph.nodes = std::move(kept);
  return graph;
}

}  // namespace lockstep::detail
