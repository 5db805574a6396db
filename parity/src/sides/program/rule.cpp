#include "sides/program/rule.hpp"

#include <algorithm>

#include "sides/program/replay.hpp"

namespace lockstep::parity {
namespace {

Tensors run_rule(const Log& log, const Tensor& gradient, const Tensors& inputs, const Tensor& output) {
  if (log.nodes.empty()) detail::fail("custom_gradient", "the rule did not run in the step, so its ops are unknown");
  if (!log.obstacle.empty()) detail::fail("custom_gradient", log.obstacle);
  const std::optional<DType> dtype =
      gradient.dtype() == log.nodes.front().dtype ? std::nullopt : std::optional(gradient.dtype());
  Tensors given{gradient, output};
  given.insert(given.end(), inputs.begin(), inputs.end());
  auto argument = given.begin();
  auto read = given.begin() + std::ranges::count(log.nodes, Node::Kind::argument, &Node::kind);

  std::vector<Tensors> values;
  for (const Node& node : log.nodes) {
    Tensors operands;
    for (const Value input : node.inputs) operands.push_back(values[input.node][input.output]);
    switch (node.kind) {
      case Node::Kind::argument: values.push_back({*argument++}); break;
      case Node::Kind::read: values.push_back({*read++}); break;
      case Node::Kind::sweep: values.push_back(detail::differentiate(request_of(node, operands))); break;
      default: values.push_back(compute(node, operands, dtype));
    }
  }
  Tensors gradients;
  for (const Value result : log.results) {
    gradients.push_back(result.node == none ? Tensor() : values[result.node][result.output]);
  }
  gradients.resize(inputs.size());
  return gradients;
}

}  // namespace

GradientRule rule_from(std::shared_ptr<const Log> log) {
  return [log = std::move(log)](const Tensor& gradient, const Tensors& inputs, const Tensor& output) {
    return run_rule(*log, gradient, inputs, output);
  };
}

}  // namespace lockstep::parity
