#include "diagnosis/script/output_pair.hpp"

#include <algorithm>

#include "diagnosis/changes.hpp"
#include "diagnosis/script/excerpt.hpp"

namespace lockstep::parity::script {

OutputPair::OutputPair(const Scripts& both, Tolerance& tolerance, const Key& key) : scripts(both) {
  for (const Which side : both_sides) {
    std::vector<Node> nodes = tolerance.step()[side].trace().nodes;
    for (Node& node : nodes) {
      if (node.kind == Node::Kind::result && node.key != key) node.kind = Node::Kind::read;
    }
    traces[side] = in_flow_order(std::move(nodes));
    wanted[opposite(side)] = shadow(side).run(traces[side], {.sketched = {output_of(traces[side])}}).sketches.at(0);
  }
  gap = gap_between(wanted.left, wanted.right, true);
  const auto is_untraced = [](const Node& node) {
    const DataOrigin::Kind origin = payload_of(node).origin.kind;
    return node.kind == Node::Kind::data && node.uncertainty > 0 &&
           (origin == DataOrigin::Kind::earlier || origin == DataOrigin::Kind::opaque);
  };
  const bool is_rounded =
      std::ranges::any_of(traces.left.nodes, is_untraced) || std::ranges::any_of(traces.right.nodes, is_untraced);
  within = is_rounded ? Tolerance::mended_share * gap : Tolerance::mended_gap(gap);
}

Value output_of(const Trace& trace) {
  return std::ranges::find(trace.nodes, Node::Kind::result, &Node::kind)->inputs[0];
}

bool is_whole(const Trace& trace, int node) { return format_of(trace, {node}).starts_with("int"); }

const Result* first_differing_output(const Scripts& scripts, Tolerance& tolerance) {
  if (!scripts[Which::left].predicts()) return nullptr;
  const StepPair& step = tolerance.step();
  Comparison comparison = compare_replays(step.left.after, step.right.after, step.selection);
  tolerance.excuse(comparison);
  // The results of floats come first.
  const auto result = std::ranges::find_if(scripts.results, [&](const Result& each) {
    return comparison.find(each.key) != nullptr && comparison.find(each.key)->diverged();
  });
  return result == scripts.results.end() ? nullptr : &*result;
}

}  // namespace lockstep::parity::script
