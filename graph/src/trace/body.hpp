#pragma once

#include <map>
#include <memory>
#include <vector>

#include "lockstep/detail/loop.hpp"
#include "trace/graph.hpp"

namespace lockstep::detail {

/// What one input of a body is, given the loop's operand for it.
struct Feed {
  enum class Kind {
    whole,  ///< the operand
    slice,  ///< the round's position of the operand's first axis
    saved,  ///< what `value` of `source`, as traced, was in the same round; the operand is that loop's record
  };

  Kind kind;
  std::shared_ptr<Body> source = nullptr;
  ValueId value = no_value;
};

/// The body of a loop's node. That node takes the first state, an operand for each feed and, unless it is a scan or a
/// user's `repeat`, one that gives its number of rounds: a condition, or the record of the loop that it follows. It
/// gives the last state, the stacked outputs, and a record of its rounds.
struct Body {
  /// Unique in its trace.
  int number = 0;
  Rounds rounds;
  bool follows = false;
  /// Its `variables` are the state. Its results are the outputs and, after `trim_loops`, the values that it saves.
  Graph graph;
  /// One per input of the graph.
  std::vector<Feed> feeds;
  std::size_t outputs = 0;
  /// For a `repeat` that follows no other: the part of the state that says whether to go on.
  std::size_t condition = 0;
  /// By value as traced, for all that later loops need: its place among the results.
  std::map<ValueId, std::size_t> saved;
  /// By value as traced.
  std::vector<Type> types;

  bool repeats_by_itself() const { return rounds.kind == Rounds::Kind::repeat && !follows; }
  bool runs_often() const {
    return rounds.kind == Rounds::Kind::scan ? rounds.count > 1 : rounds.kind == Rounds::Kind::repeat;
  }
};

inline const Type record_type{DType::i64, {4}};

/// The op of a loop's node: only a name and traits, since the body says all else.
Op op_of_loop(const Body& body);

/// By value, whether it is the same in every round: pure nodes make it from `given` ones and from constants.
std::vector<bool> steady_values(const Graph& graph, const std::vector<ValueId>& given);
/// The inputs that are the same in each round, if there can be several.
std::vector<ValueId> steady_inputs(const Body& body);

}  // namespace lockstep::detail
