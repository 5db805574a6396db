#include "diagnosis/script/stories.hpp"

#include <algorithm>

namespace lockstep::parity::script {

bool is_data(const Node* node) { return node->kind == Node::Kind::data; }
bool is_draw(const Node* node) { return payload_of(*node).origin.kind == DataOrigin::Kind::draw; }
bool is_accumulation(const Node* node) { return site_of(*node).stage == Stage::accumulate; }

bool is_automatic(const Node* node) {
  const Site& site = site_of(*node);
  return (site.stage == Stage::backward || site.stage == Stage::accumulate) && !site.custom;
}

/// A hook of the user's runs inside the layer's call, but is none of its code.
bool in_built_in_layer(const Site& site) {
  return site.layer != nullptr && site.layer->built_in && !site.custom &&
         (site.compiled || (site.library && site.function == site.layer->type));
}

std::vector<HostSetting> differing(const Settings& left, const Settings& right) {
  std::vector<HostSetting> found;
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

Suspect place(ScriptDifference difference, const Both<Lines>& lines, const Node* node) {
  Finding finding{.sources = {innermost(lines.left), innermost(lines.right)}, .leads = lines};
  const Source first = finding.sources[finding.sources[difference.side] ? difference.side : opposite(difference.side)];
  finding.first_source = first;
  if (node != nullptr) {
    const Site& site = site_of(*node);
    finding.site = site.layer != nullptr && site.stage != Stage::update ? site.layer->path : "";
    finding.library_source = site.library;
  }
  finding.what = std::move(difference);
  return {std::move(finding), {{Origin::Topic::ops, {first, {}}}}};
}

}  // namespace lockstep::parity::script
