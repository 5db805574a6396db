#pragma once

#include <algorithm>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/loop.hpp"
#include "trace/turn.hpp"

namespace lockstep::parity {

/// A loop in a log. Nodes of the kind `argument` are its edges: one at its start, one that gives each round its state
/// and slices, and one that gives its results.
struct LoggedLoop {
  /// How many nodes and calls the log has there.
  struct Mark {
    int node = 0;
    int call = 0;
  };
  struct Span {
    Mark begin;
    Mark end;
  };
  /// One run of the body's host code, after its edge.
  struct Round {
    Span span;
    std::vector<Value> state;
    std::vector<Value> outputs;
  };

  /// The last that was logged stands for any further ones. Null if there is none.
  const Round* round_like(std::size_t done) const {
    return logged.empty() ? nullptr : &logged[std::min(done, logged.size() - 1)];
  }

  detail::Rounds rounds;
  Span span;
  std::vector<Value> state;
  std::vector<Value> sequences;
  Value condition;
  /// One where it was traced or had no round.
  std::vector<Round> logged;
  /// False if it threw.
  bool has_ended = false;
  detail::Types sequence_types;
  detail::Types given_types;
  detail::Types output_types;
  detail::Types result_types;
};

/// What host code did, in order: inside one step or gradient rule, or around the steps of one turn of the training
/// loop. Its ops have only their payloads, since most logs are never looked at.
struct Log : Trace {
  std::vector<Value> results;
  /// Why a rule cannot be replayed, if so.
  std::string_view obstacle;

  /// By their first nodes.
  std::map<int, LoggedLoop> loops;
  /// For each call, how many nodes come before it.
  std::vector<int> call_starts;
  /// The data nodes that no line made there: they stand where they were first used.
  std::set<int> captured;
  /// Of a log whose loops have been unrolled: the one that has them.
  std::shared_ptr<const Log> as_logged;
};

/// The payload of an op. That of a `step` node is the step's log.
struct LoggedOp {
  detail::Op op;
  /// Of a `custom_gradient`; see rule.hpp.
  std::shared_ptr<const Log> rule;
};

inline std::shared_ptr<const void> payload_for(const detail::Op& op, std::shared_ptr<const Log> rule = nullptr) {
  return std::make_shared<const LoggedOp>(LoggedOp{op, std::move(rule)});
}
inline const LoggedOp& logged_op(const Node& node) { return *static_cast<const LoggedOp*>(node.payload.get()); }
inline const Log& logged_step(const Node& node) { return *static_cast<const Log*>(node.payload.get()); }

inline Numerics numerics_of(const detail::Op& op) { return op.numerics().value_or(detail::undeclared_op); }
std::shared_ptr<const OpInfo> info_of(const LoggedOp& logged);
/// The op that a node stands for, with any attributes that a patch has given it.
detail::Op op_of(const Node& node);
bool is_in_bf16(const detail::Op& op);
detail::Op with_f32_products(const detail::Op& op);
/// The op with `dtype` wherever it names a floating one.
detail::Op in_dtype(const detail::Op& op, DType dtype);

/// Empty for a line of a library, as what `std::make_unique` constructs has.
Source source_of(const Line& line);
Place place_of(const detail::Site& site);
detail::Site site_of(const Place& place);

struct TurnLog {
  std::shared_ptr<const Log> log;
  std::vector<std::shared_ptr<const VariableInfo>> variables;
  /// As in a `Trace`.
  std::map<Key, Place> frozen;
};

/// `before` has the variables as the turn found them.
Trace flatten(const TurnLog& turn, const Values& before);

}  // namespace lockstep::parity
