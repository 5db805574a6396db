#pragma once

#include <cstdint>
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

struct Node {
  Op op;
  std::vector<Use> inputs;
  std::vector<Use> outputs;
  Site site;
  /// `RecomputedBlock::running`: the point of such a node is that the value it repeats need not be kept.
  std::size_t recomputation = 0;
};

/// What a step does to one variable. Reads and writes in between are plain data flow.
struct VariableFlow {
  Variable variable;
  /// Its value before the step, if that is read.
  ValueId first = no_value;
  /// Its value after the step, if it is written.
  ValueId last = no_value;
};

struct KnownValue {
  ValueId value;
  Tensor tensor;
};

/// A whole step, flat: forward, backward and update.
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

/// By value, how often it is an input of a node or escapes.
std::vector<int> count_uses(const Graph& graph);

/// Appends bytes that are equal exactly when two nodes compute the same.
void append_key(std::string& key, const Node& node);
/// Bytes that are equal exactly when two traces differ in nothing but the values of their inputs.
std::string key_of(const Graph& graph);

/// One line per input, node, write and result.
std::string to_string(const Graph& graph);

}  // namespace lockstep::detail
