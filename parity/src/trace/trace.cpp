#include "trace/trace.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {

using Kind = Node::Kind;

std::string to_string(const Source& source) { return source ? detail::text(source.file, ':', source.line) : ""; }

Source source_of(std::string_view place) {
  const std::size_t colon = place.rfind(':');
  if (colon == std::string_view::npos) return {};
  Source source{detail::intern(place.substr(0, colon))};
  std::from_chars(place.data() + colon + 1, place.data() + place.size(), source.line);
  return source;
}

const AttributeValue* OpInfo::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found == attributes.end() ? nullptr : &found->value;
}

bool Node::has_rule() const { return op != nullptr && op->rule != nullptr && op->rule->size() > 0; }

void Node::set_attribute(std::string_view name, const AttributeValue& value) {
  OpInfo changed = *op;
  const auto own = std::ranges::find(changed.attributes, name, &Attribute::name);
  if (own == changed.attributes.end()) throw Error(std::string(op->name) + " has no setting " + std::string(name));
  own->value = value;
  changed.edited = true;
  op = std::make_shared<const OpInfo>(std::move(changed));
}

const LayerCall* Trace::built_in_call(const Node& node) const {
  return node.call != none && calls[node.call].built_in ? &calls[node.call] : nullptr;
}

std::string Trace::site_of(const Node& node) const {
  if (node.call != none && calls[node.call].update) return std::string(calls[node.call].path);
  if (node.variable && node.place.path.empty()) return std::string(node.variable->layer);
  return std::string(node.place.path.empty() ? node.step_name : node.place.path);
}

Source Trace::source_of_setting(const Node& node) const {
  if (const LayerCall* call = built_in_call(node); call != nullptr && call->definition) return call->definition;
  return node.kind == Kind::data && node.variable && node.variable->definition ? node.variable->definition
                                                                               : node.place.source;
}

bool has_bf16(const Trace& trace) {
  return std::ranges::any_of(trace.nodes, [](const Node& node) {
    return node.op && (node.op->in_bf16 || (node.op->rule && has_bf16(*node.op->rule)));
  });
}

void mark_unused(Trace& trace) {
  for (Node& node : trace.nodes) node.unused = node.kind != Kind::result;
  for (int index = trace.size() - 1; index >= 0; --index) {
    if (trace[index].unused) continue;
    for (const Value input : trace[index].inputs) trace.nodes[input.node].unused = false;
  }
}

Trace starting_from(Trace trace, const Values& state) {
  for (Node& node : trace.nodes) {
    const Tensor* value = node.kind == Kind::data && node.variable ? find(state, *node.key) : nullptr;
    if (value != nullptr && value->shape() == node.shape)
      node.data = in_dtype(*value, is_floating(node.data.dtype()) ? node.data.dtype() : value->dtype());
  }
  return trace;
}

Trace renamed(Trace trace, const Renames& renames) {
  if (renames.empty()) return trace;
  const auto rename = [&](std::string_view& path) { path = detail::intern(renamed(path, renames)); };
  for (LayerCall& call : trace.calls) rename(call.path);
  for (Node& node : trace.nodes) {
    rename(node.place.path);
    if (node.key) node.key = renamed(*node.key, renames);
    if (!node.variable) continue;
    VariableInfo variable = *node.variable;
    variable.key = renamed(variable.key, renames);
    rename(variable.layer);
    node.variable = std::make_shared<const VariableInfo>(std::move(variable));
  }
  for (const auto& [key, layer] : std::exchange(trace.frozen, {}))
    rename((trace.frozen[renamed(key, renames)] = layer).path);
  return trace;
}

FlowOrder flow_order(const Trace& trace) {
  FlowOrder order;
  std::map<std::string_view, int> first_uses;
  // How many sweeps for variables come before each node.
  std::vector<std::int64_t> sweeps;
  std::set<int> seen;
  for (const Node& node : trace.nodes) {
    if (node.kind == Kind::gradient && !node.unused) seen.insert(node.inputs[0].node);
    if (node.kind == Kind::data && node.key && is_shared_state(*node.key)) {
      first_uses.emplace(node.key->path, static_cast<int>(sweeps.size()));
      order.layers.emplace(layer_of(*node.key), sweeps.size());
    }
    sweeps.push_back(std::ssize(seen));
  }
  constexpr auto groups = static_cast<std::int64_t>(Group::other) + 1;
  for (const Node& node : trace.nodes) {
    if (node.kind != Kind::result) continue;
    const int source = node.inputs[0].node;
    const Group group = node.key->group;
    const bool untouched = trace[source].kind == Kind::data;
    const std::int64_t update =
        untouched ? sweeps.back() : std::max<std::int64_t>(sweeps[source] - (group < Group::grad ? 0 : 1), 0);
    const std::int64_t place = group == Group::grad ? trace.size() - first_uses[node.key->path] : source;
    order.results.emplace(*node.key, (update * groups + static_cast<int>(group)) * (trace.size() + 1) + place);
  }
  return order;
}

}  // namespace lockstep::parity
