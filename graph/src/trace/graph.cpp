#include "trace/graph.hpp"

#include "lockstep/detail/compute.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"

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

}  // namespace

Types types_of(const std::vector<Use>& uses) {
  Types types;
  types.reserve(uses.size());
  for (const Use& use : uses) types.push_back(use.type);
  return types;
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
}

std::string key_of(const Graph& graph) {
  std::string key;
  append_uses(key, graph.inputs);
  append_uses(key, graph.results);
  append_number(key, std::ssize(graph.variables));
  for (const VariableFlow& flow : graph.variables) {
    append_number(key, reinterpret_cast<std::intptr_t>(&state_of(flow.variable)));
    append_number(key, flow.first);
    append_number(key, flow.last);
  }
  for (const Node& node : graph.nodes) append_key(key, node);
  return key;
}

std::string to_string(const Graph& graph) {
  std::string listing;
  for (const Use& input : graph.inputs) listing += text(uses_text({input}, true), " = input\n");
  for (const auto& [value, tensor] : graph.constants) listing += text('%', value, " = ", tensor, '\n');
  for (const auto& [variable, first, last] : graph.variables) {
    if (first != no_value) listing += text('%', first, ": ", variable.type(), " = read ", variable.name(), '\n');
  }
  for (const Node& node : graph.nodes) {
    listing += text(uses_text(node.outputs, true), " = ", node.op, ' ', uses_text(node.inputs, false), "  # ",
                    node.site, '\n');
  }
  for (const auto& [variable, first, last] : graph.variables) {
    if (last != no_value) listing += text("write ", variable.name(), " = %", last, '\n');
  }
  return listing + text("return ", uses_text(graph.results, true), '\n');
}

}  // namespace lockstep::detail
