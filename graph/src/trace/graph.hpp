#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/variable.hpp"

namespace lockstep::detail {

/// A value's number in its graph. Each is defined once, before it is used.
using ValueId = std::int32_t;
inline constexpr ValueId no_value = -1;

/// A value as one op sees it. The shape is the op's own, since a view is the same value in another shape.
struct Use {
  ValueId value;
  Type type;
};

struct Body;

struct Node {
  Op op;
  std::vector<Use> inputs;
  std::vector<Use> outputs;
  Site site;
  /// `RecomputedBlock::running`: the point of such a node is that the value it repeats need not be kept.
  std::size_t recomputation = 0;
  /// Of a loop or branch.
  std::shared_ptr<Body> body = nullptr;
};

/// What a step does to one variable, or a round to one part of its state. Reads and writes in between are plain data
/// flow.
struct VariableFlow {
  /// Not defined in a body.
  Variable variable;
  Type type;
  /// Its value before the step, if that is read.
  ValueId first = no_value;
  /// Its value after the step, if it is written.
  ValueId last = no_value;
};

struct KnownValue {
  ValueId value;
  Tensor tensor;
};

/// A whole step, with its forward pass, backward pass and update, or the body of a loop.
struct Graph {
  ValueId value_count = 0;
  /// Supplied at each call: the step's arguments, then the tensors that its host code captured.
  std::vector<Use> inputs;
  /// Worked out when the graph was compiled.
  std::vector<KnownValue> constants;
  std::vector<VariableFlow> variables;
  /// In the order in which they run.
  std::vector<Node> nodes;
  std::vector<Use> results;
};

Types types_of(const std::vector<Use>& uses);

/// Calls `visit` with a reference to each value that outlives the nodes: results and last values of variables.
template <class AnyGraph, class Visit>
void for_each_escape(AnyGraph& graph, const Visit& visit) {
  for (auto& result : graph.results) visit(result.value);
  for (auto& flow : graph.variables) {
    if (flow.last != no_value) visit(flow.last);
  }
}

/// Whether the node has an effect, or an output that is marked as `needed`.
bool is_needed(const Node& node, const std::vector<bool>& needed);
void mark_inputs_if_needed(const Node& node, std::vector<bool>& needed);
/// With those of its bodies.
std::size_t count_nodes(const Graph& graph);

/// By value, how often it is an input of a node or escapes.
std::vector<int> count_uses(const Graph& graph);

/// Appends bytes that are equal exactly when two nodes compute the same.
void append_key(std::string& key, const Node& node);
/// Bytes that are equal exactly when two traces differ in nothing but the values of their inputs.
std::string key_of(const Graph& graph);

/// One line per input, node, write and result. A body follows its node, indented.
std::string to_string(const Graph& graph);

}  // namespace lockstep::detail
