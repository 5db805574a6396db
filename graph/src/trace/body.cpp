#include "trace/body.hpp"

#include <algorithm>
#include <array>

namespace lockstep::detail {
namespace {

struct LoopOp {
  Rounds::Kind kind;
  bool effect;

  std::string_view name() const {
    constexpr std::array<std::string_view, 3> names{"scan", "branch", "repeat"};
    return names.at(static_cast<std::size_t>(kind));
  }
  Traits traits() const { return {.effect = effect}; }
  Types infer(TypeSpan /*inputs*/) const { throw Error("is a loop, which only a tracer makes"); }
};

}  // namespace

Op op_of_loop(const Body& body) {
  return LoopOp{body.rounds.kind,
                std::ranges::any_of(body.graph.nodes, [](const Node& node) { return node.op.traits().effect; })};
}

std::vector<bool> steady_values(const Graph& graph, const std::vector<ValueId>& given) {
  std::vector<bool> steady(graph.value_count);
  for (const ValueId value : given) steady[value] = true;
  for (const KnownValue& constant : graph.constants) steady[constant.value] = true;
  for (const Node& node : graph.nodes) {
    const bool is_steady = !node.body && !node.op.traits().effect &&
                           std::ranges::all_of(node.inputs, [&](const Use& use) { return steady[use.value]; });
    for (const Use& output : node.outputs) steady[output.value] = is_steady;
  }
  return steady;
}

std::vector<ValueId> steady_inputs(const Body& body) {
  std::vector<ValueId> values;
  for (std::size_t input = 0; body.runs_often() && input < body.feeds.size(); ++input) {
    if (body.feeds[input].kind == Feed::Kind::whole) values.push_back(body.graph.inputs[input].value);
  }
  return values;
}

}  // namespace lockstep::detail
