#include "trace/graph.hpp"

#include <algorithm>
#include <array>

#include "lockstep/detail/compute.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "trace/body.hpp"

namespace lockstep::detail {
namespace {

void append_number(std::string& key, std::int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_uses(std::string& key, const std::vector<Use>& uses) {
  append_number(key, std::ssize(uses));
  for (const Use& use : uses) {
    append_number(key, use.value);
    append_key(key, use.type);
  }
}

std::string uses_text(const std::vector<Use>& uses, bool typed) {
  std::vector<std::string> parts;
  parts.reserve(uses.size());
  for (const Use& use : uses) parts.push_back(typed ? text('%', use.value, ": ", use.type) : text('%', use.value));
  return join(parts);
}

void append_body(std::string& key, const Body& body) {
  for (const std::int64_t number :
       {std::int64_t{body.number}, body.rounds.count, std::int64_t{body.rounds.reverse}, std::int64_t{body.follows}})
    append_number(key, number);
  for (const auto& [kind, source, value] : body.feeds) {
    append_number(key, static_cast<std::int64_t>(kind));
    append_number(key, source ? source->number : 0);
    append_number(key, value);
  }
  key += key_of(body.graph);
}

/// `body` is null for a whole step.
std::string listing_of(const Graph& graph, const Body* body, const std::string& indent) {
  constexpr std::array<std::string_view, 3> feeds{"input", "slice of input", "saved in input"};
  std::string listing;
  const auto add_line = [&](const auto&... parts) { listing += text(indent, parts..., '\n'); };
  const auto name_of = [&](const VariableFlow& flow) {
    return body == nullptr ? flow.variable.name() : text("state ", &flow - graph.variables.data());
  };
  for (std::size_t input = 0; input < graph.inputs.size(); ++input)
    add_line(uses_text({graph.inputs[input]}, true), " = ",
             feeds.at(body == nullptr ? 0 : static_cast<std::size_t>(body->feeds[input].kind)));
  for (const auto& [value, tensor] : graph.constants) add_line('%', value, " = ", tensor);
  for (const VariableFlow& flow : graph.variables) {
    if (flow.first != no_value) add_line('%', flow.first, ": ", flow.type, " = read ", name_of(flow));
  }
  for (const Node& node : graph.nodes) {
    add_line(uses_text(node.outputs, true), " = ", node.op, ' ', uses_text(node.inputs, false), "  # ", node.site);
    if (node.body) listing += listing_of(node.body->graph, node.body.get(), indent + "  ");
  }
  for (const VariableFlow& flow : graph.variables) {
    if (flow.last != no_value) add_line("write ", name_of(flow), " = %", flow.last);
  }
  add_line("return ", uses_text(graph.results, true));
  return listing;
}

}  // namespace

Types types_of(const std::vector<Use>& uses) {
  Types types;
  types.reserve(uses.size());
  for (const Use& use : uses) types.push_back(use.type);
  return types;
}

bool is_needed(const Node& node, const std::vector<bool>& needed) {
  return node.op.traits().effect ||
         std::ranges::any_of(node.outputs, [&](const Use& use) { return needed[use.value]; });
}

void mark_inputs_if_needed(const Node& node, std::vector<bool>& needed) {
  if (!is_needed(node, needed)) return;
  for (const Use& input : node.inputs) needed[input.value] = true;
}

std::size_t count_nodes(const Graph& graph) {
  std::size_t count = graph.nodes.size();
  for (const Node& node : graph.nodes) count += node.body ? count_nodes(node.body->graph) : 0;
  return count;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> counts(graph.value_count);
  for (const Node& node : graph.nodes) {
    for (const Use& input : node.inputs) ++counts[input.value];
  }
  for_each_escape(graph, [&](ValueId value) { ++counts[value]; });
  return counts;
}

void append_key(std::string& key, const Node& node) {
  node.op.append_key(key);
  append_uses(key, node.inputs);
  append_number(key, static_cast<std::int64_t>(node.recomputation));
  if (node.body) append_body(key, *node.body);
}

std::string key_of(const Graph& graph) {
  std::string key;
  append_uses(key, graph.inputs);
  append_uses(key, graph.results);
  append_number(key, std::ssize(graph.variables));
  for (const VariableFlow& flow : graph.variables) {
    append_number(key, reinterpret_cast<std::intptr_t>(TensorAccess::of(flow.variable).get()));
    append_number(key, flow.first);
    append_number(key, flow.last);
  }
  for (const Node& node : graph.nodes) append_key(key, node);
  return key;
}

std::string to_string(const Graph& graph) { return listing_of(graph, nullptr, ""); }

}  // namespace lockstep::detail
