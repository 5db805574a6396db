#include "diagnosis/script/stories.hpp"

#include <algorithm>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {

bool is_data(const Node* node) { return node->kind == Node::Kind::data; }
bool is_draw(const Node* node) { return payload_of(*node).origin.kind == DataOrigin::Kind::draw; }
bool is_accumulation(const Node* node) { return site_of(*node).stage == Stage::accumulate; }

Suspect piled_gradient(const Scripts& scripts, Which side, const Node& sum) {
  Both<Lines> lines;
  for (const Which each : both_sides) {
    for (const Event& event : scripts[each].events) {
      if (event.kind == Event::Kind::clearing) append(lines[each], event.site->lines);
    }
  }
  append(lines[side], site_of(sum).lines);
  return place(GradientKept(), side, lines, nullptr);
}

bool is_automatic(const Node* node) {
  const Site& site = site_of(*node);
  return (site.stage == Stage::backward || site.stage == Stage::accumulate) && !site.custom;
}

/// A hook of the user's runs inside the layer's call, but is none of its code.
bool in_built_in_layer(const Site& site) {
  return site.layer != nullptr && site.layer->built_in && !site.custom &&
         (site.compiled || (site.library && site.function == site.layer->type));
}

std::string layer_path(const Site& site) {
  return site.layer != nullptr && site.stage != Stage::update ? site.layer->path : "";
}

std::string called_name(const Node& node) {
  const Payload& payload = payload_of(node);
  if (node.kind == Node::Kind::read) return node.variable->key.path;
  if (is_data(&node) && !payload.origin.text.empty()) return payload.origin.text;
  if (is_data(&node)) return is_draw(&node) ? payload.origin.op : detail::text("data ", node.shape);
  const bool named =
      !payload.site->function.empty() && payload.site->code.empty() && payload.site->stage != Stage::update;
  return std::string(named || !node.op ? payload.site->function : node.op->name);
}

Source line_of(const Node& node) {
  const Site& site = site_of(node);
  return innermost(in_built_in_layer(site) && !site.layer->made.empty() ? site.layer->made : site.lines);
}

Lines lines_of(const Nodes& nodes) {
  Lines lines;
  for (const Node* node : nodes) {
    if (line_of(*node)) append(lines, {line_of(*node)});
  }
  return lines;
}

bool is_one_place(const Nodes& nodes) {
  std::set<const Layer*> layers;
  for (const Node* node : nodes) {
    if (in_built_in_layer(site_of(*node))) layers.insert(site_of(*node).layer.get());
  }
  return lines_of(nodes).size() <= 1 && layers.size() <= 1;
}

std::vector<NamedValues> differing(const Settings& left, const Settings& right) {
  std::vector<NamedValues> found;
  for (const auto& [name, value] : left) {
    const auto other = right.find(name);
    if (other != right.end() && other->second != value && other->second != value + ".0" &&
        value != other->second + ".0")
      found.push_back({name, {value, other->second}});
  }
  return found;
}

const Node* Focus::lead() const {
  for (const Node* node : {first(Which::right), first(Which::left), user.right}) {
    if (node != nullptr) return node;
  }
  return user.left;
}

Lines Focus::lines(Which side) const {
  Lines found;
  Nodes nodes = own[side];
  if (nodes.empty()) nodes = {user[side], operand[side]};
  std::erase(nodes, nullptr);
  for (const Node* node : nodes) {
    const Site& site = site_of(*node);
    if (in_built_in_layer(site) && !own[side].empty() && !site.layer->made.empty())
      append(found, {site.layer->made[0]});
    if (!site.lines.empty()) append(found, {site.lines.front()});
  }
  for (const Node* node : terms[side]) {
    if (!site_of(*node).lines.empty()) append(found, {site_of(*node).lines.front()});
  }
  for (const Node* node : nodes) {
    if (in_built_in_layer(site_of(*node))) append(found, site_of(*node).layer->made);
    append(found, site_of(*node).lines);
  }
  return found;
}

OtherOps other_class(OtherOps::Role role, const std::string& left, const std::string& right) {
  return {{{{detail::intern(left)}}, {{detail::intern(right)}}}, role};
}

bool has_other_class(const Finding& finding, OtherOps::Role role) {
  const auto* ops = finding.as<OtherOps>();
  return ops != nullptr && ops->role == role;
}

Suspect place(Disagreement what, Which side, const Both<Lines>& lines, const Node* node) {
  Finding finding{.what = std::move(what),
                  .sources = {innermost(lines.left), innermost(lines.right)},
                  .side = side,
                  .leads = lines};
  const Source first = finding.sources[finding.sources[side] ? side : opposite(side)];
  finding.first_source = first;
  if (node != nullptr) {
    const Site& site = site_of(*node);
    finding.site = layer_path(site);
    finding.library_source = site.library;
  }

  return {std::move(finding), {{Origin::Topic::ops, {first, {}}}}};
}

}  // namespace lockstep::parity::script
