#include <algorithm>
#include <ranges>

#include "passes/passes.hpp"
#include "trace/body.hpp"

namespace lockstep::detail {
namespace {

/// Of the elements from `first` on, keeps those that `kept` marks, and all after them.
template <class Element>
void keep_marked(std::vector<Element>& list, std::size_t first, const std::vector<bool>& kept) {
  for (std::size_t index = kept.size(); index-- > 0;) {
    if (!kept[index]) list.erase(list.begin() + static_cast<std::ptrdiff_t>(first + index));
  }
}

/// Part of the state is needed if its last value is, or if a round uses it for something that is.
std::vector<bool> needed_state(const Body& body, std::vector<bool> kept) {
  const Graph& graph = body.graph;
  if (body.repeats_by_itself()) kept[body.condition] = true;
  for (bool again = true; std::exchange(again, false);) {
    std::vector<bool> needed(graph.value_count);
    for (const Use& result : graph.results) needed[result.value] = true;
    for (std::size_t part = 0; part < kept.size(); ++part) {
      if (kept[part]) needed[graph.variables[part].last] = true;
    }
    for (const Node& node : std::views::reverse(graph.nodes)) mark_inputs_if_needed(node, needed);
    for (std::size_t part = 0; part < kept.size(); ++part) {
      const ValueId first = graph.variables[part].first;
      if (!kept[part] && first != no_value && needed[first]) kept[part] = again = true;
    }
  }
  return kept;
}

/// Values that the passes have made one are saved once.
void merge_saved(Body& body) {
  std::vector<Use>& results = body.graph.results;
  std::vector<Use> distinct(results.begin(), results.begin() + static_cast<std::ptrdiff_t>(body.outputs));
  std::map<ValueId, std::size_t> places;
  for (auto& [traced, place] : body.saved) {
    const auto [known, first] = places.try_emplace(results[place].value, distinct.size());
    if (first) distinct.push_back(results[place]);
    place = known->second;
  }
  results = std::move(distinct);
}

/// A scan may only stack what an earlier one has saved, as for the gradient of shared weights. Then that one stacks it
/// itself, so it is held once.
void move_outputs_to_sources(Node& node, std::span<Node> nodes) {
  Body& body = *node.body;
  const std::size_t parts = body.graph.variables.size();
  for (std::size_t output = body.outputs; output-- > 0;) {
    const auto result = body.graph.results.begin() + static_cast<std::ptrdiff_t>(output);
    const auto input = static_cast<std::size_t>(std::ranges::find(body.graph.inputs, result->value, &Use::value) -
                                                body.graph.inputs.begin());
    if (input == body.feeds.size() || body.feeds[input].kind != Feed::Kind::saved) continue;
    Feed& feed = body.feeds[input];
    const auto source = std::ranges::find(nodes, feed.source, &Node::body);
    if (source == nodes.end()) continue;
    const auto stacked = node.outputs.begin() + static_cast<std::ptrdiff_t>(parts + output);
    source->body->graph.results.push_back({feed.value, result->type});
    ++source->body->outputs;
    source->outputs.insert(source->outputs.end() - 1, *stacked);
    node.inputs[parts + input] = *stacked;
    feed = {Feed::Kind::slice};
    node.outputs.erase(stacked);
    body.graph.results.erase(result);
    --body.outputs;
  }
}

void trim(Node& node, const std::vector<bool>& needed, Pass pass) {
  Body& body = *node.body;
  const auto needed_outputs = [&](std::size_t first, std::size_t count) {
    std::vector<bool> marks;
    for (const Use& output : std::span(node.outputs).subspan(first, count)) marks.push_back(needed[output.value]);
    return marks;
  };
  const std::vector<bool> outputs = needed_outputs(body.graph.variables.size(), body.outputs);
  keep_marked(node.outputs, body.graph.variables.size(), outputs);
  keep_marked(body.graph.results, 0, outputs);
  body.outputs = body.graph.results.size();
  for (auto& [value, place] : body.saved) {
    place = body.graph.results.size();
    body.graph.results.push_back({value, body.types[value]});
  }

  const std::vector<bool> state = needed_state(body, needed_outputs(0, body.graph.variables.size()));
  body.condition = std::count(state.begin(), state.begin() + static_cast<std::ptrdiff_t>(body.condition), true);
  keep_marked(node.inputs, 0, state);
  keep_marked(node.outputs, 0, state);
  keep_marked(body.graph.variables, 0, state);

  body.graph = pass(std::move(body.graph));
  merge_saved(body);

  const std::vector<int> uses = count_uses(body.graph);
  std::vector<bool> feeds;
  feeds.reserve(body.graph.inputs.size());
  for (const Use& input : body.graph.inputs) feeds.push_back(uses[input.value] != 0);
  keep_marked(node.inputs, body.graph.variables.size(), feeds);
  keep_marked(body.graph.inputs, 0, feeds);
  keep_marked(body.feeds, 0, feeds);
  for (const Feed& feed : body.feeds) {
    if (feed.kind == Feed::Kind::saved) feed.source->saved.try_emplace(feed.value);
  }
}

}  // namespace

/// From the last loop to the first, since the later ones say what the earlier ones must save.
Graph trim_loops(Graph graph, Pass pass) {
  std::vector<bool> needed(graph.value_count);
  for_each_escape(graph, [&](ValueId value) { needed[value] = true; });
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (node.body) move_outputs_to_sources(node, graph.nodes);
    if (node.body && is_needed(node, needed)) trim(node, needed, pass);
    mark_inputs_if_needed(node, needed);
  }
  return drop_unused(std::move(graph));
}

}  // namespace lockstep::detail
