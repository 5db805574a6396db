#include "diagnosis/script/batching.hpp"

#include "diagnosis/script/parting.hpp"
#include "diagnosis/script/shifts.hpp"

namespace lockstep::parity::script {
namespace {

/// Up to a step.
std::vector<Shape> shapes_of_calls(const Step& step, std::int64_t last) {
  std::vector<Shape> shapes;
  for (const Output& output : step.outputs) {
    if (output.role == Output::Role::result && output.step <= last) shapes.push_back(output.real.whole.shape);
  }
  return shapes;
}

}  // namespace

Proposals propose_for_batching(const Scripts& scripts, Tolerance& tolerance) {
  const Result* result = first_differing_output(scripts, tolerance);
  if (result == nullptr) return {};
  const auto rows_of_calls = [&](Which side) {
    std::set<std::int64_t> counts;
    for (const Shape& shape : shapes_of_calls(scripts[side], result->places[side].first))
      counts.insert(shape.rank() == 0 ? 1 : shape.count() / std::max<std::int64_t>(shape[shape.rank() - 1], 1));
    return counts;
  };
  const auto is_selected = [&](Which side) {
    const Node& node = scripts[side].trace[result->values[side][0].node];
    return node.op && node.op->name == select_op;
  };
  if (rows_of_calls(Which::left) == rows_of_calls(Which::right) &&
      is_selected(Which::left) == is_selected(Which::right))
    return {};
  const OutputPair pair(scripts, tolerance, result->key);
  const std::optional<Finding> shift = find_shift(pair);
  return {
      {shift ? Proposal{{*shift}, tried(Evidence::replay, Outcome::apart, Outcome::together)} : propose_parting(pair)}};
}

}  // namespace lockstep::parity::script
