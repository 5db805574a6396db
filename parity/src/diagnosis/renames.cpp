#include "diagnosis/renames.hpp"

#include <algorithm>

namespace lockstep::parity {
namespace {

using Variables = std::map<Key, const Node*>;

Variables variables_of(const Trace& trace) {
  Variables found;
  for (const Node& node : trace.nodes) {
    if (node.kind == Node::Kind::data && node.variable) found.emplace(*node.key, &node);
  }
  return found;
}

/// Splits off the last part of a path.
std::string_view take_last(std::string_view& path) {
  const std::size_t slash = path.rfind('/');
  const std::string_view last = path.substr(slash + 1);
  path = path.substr(0, slash == std::string_view::npos ? 0 : slash);
  return last;
}

/// Variables of one shape are paired if both sides have equally many: first those with the same last name.
std::vector<Both<const Node*>> pair_variables(Both<Variables> lone) {
  std::vector<Both<const Node*>> pairs;
  for (const bool by_name : {true, false}) {
    std::map<std::tuple<Group, std::string, std::string_view>, Both<std::set<const Node*>>> buckets;
    for (const Which side : both_sides) {
      for (const auto& [key, node] : lone[side]) {
        std::string_view path = node->key->path;
        const bool named_by_user =
            key.group == Group::param || key.group == Group::state || (by_name && key.group == Group::random);
        if (named_by_user)
          buckets[{key.group, to_string(node->shape), by_name ? take_last(path) : ""}][side].insert(node);
      }
    }
    for (const auto& [kind, nodes] : buckets) {
      if (nodes.left.size() != nodes.right.size()) continue;
      for (auto ours = nodes.left.begin(), theirs = nodes.right.begin(); ours != nodes.left.end(); ++ours, ++theirs) {
        pairs.push_back({*ours, *theirs});
        lone.left.erase(*(*ours)->key);
        lone.right.erase(*(*theirs)->key);
      }
    }
  }
  return pairs;
}

}  // namespace

Renaming find_renames(const Trace& left, const Trace& right) {
  Both<Variables> lone{variables_of(left), variables_of(right)};
  // A layer that holds a variable of both sides has kept its name.
  std::set<std::string> kept;
  for (const auto& [key, node] : variables_of(left)) {
    if (lone.right.erase(key) == 0) continue;
    lone.left.erase(key);
    for (std::string_view path = key.path; !path.empty(); take_last(path)) kept.emplace(path);
  }
  Both<std::map<std::string_view, Source>> definitions;
  for (const Which side : both_sides) {
    for (const LayerCall& call : (side == Which::left ? left : right).calls)
      definitions[side].emplace(call.path, call.definition);
  }

  Renaming found;
  for (const auto& [ours, theirs] : pair_variables(lone)) {
    // The shortest paths that say it, and then what is left of them without all that they end in alike.
    Both<std::string_view> paths{ours->key->path, theirs->key->path};
    Both<std::string_view> stems = paths;
    for (Both<std::string_view> rest = paths; !rest.left.empty() && take_last(rest.left) == take_last(rest.right);
         stems = rest) {
      if (!rest.left.empty() && !rest.right.empty() && !kept.contains(std::string(rest.right))) paths = rest;
    }
    if (!found.renames.emplace(paths.right, paths.left).second) continue;
    Finding finding{.what = OtherName{{std::string(paths.left), std::string(paths.right)}},
                    .site = std::string(paths.left),
                    .sources = {definitions.left[paths.left], definitions.right[paths.right]}};
    if (!finding.sources.left) finding.sources.left = left.source_of_setting(*ours);
    if (!finding.sources.right) finding.sources.right = right.source_of_setting(*theirs);
    found.suspects.push_back(
        {finding,
         {{Origin::Topic::setting, finding.sources},
          {.topic = Origin::Topic::setting, .name = std::string(stems.left) + '\n' + std::string(stems.right)}}});
  }
  found.suspects = group_by_origin(found.suspects);
  return found;
}

}  // namespace lockstep::parity
