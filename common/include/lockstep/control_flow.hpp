#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/tensor_tree.hpp"

// Branches and loops that stay in a graph. They take and return whatever a step does, nest in any way, and have the
// same bits in both modes and gradients of every order. A graph traces each body once. The only ways out of a body are
// its result and writes to variables.
namespace lockstep {

struct WhileOptions {
  /// The loop ends after this many, without testing its condition again.
  std::optional<std::int64_t> most_rounds = std::nullopt;
};

struct ScanOptions {
  /// The axis of the sequences that the rounds walk along, and on which their outputs are stacked.
  int axis = 0;
  /// Whether the last position comes first. The outputs keep the order of the sequences.
  bool reverse = false;
};

namespace detail {

using Branch = std::function<Flattener()>;
using ScanBody = std::function<std::pair<Flattener, Flattener>(const Tensors& state, const Tensors& slices)>;

/// `if_false` may be null where `if_true` returns nothing.
Tensors run_cond(const Tensor& predicate, const Branch& if_true, const Branch& if_false, const Caller& caller);
Tensors run_while(const std::function<Tensor(const Tensors&)>& condition,
                  const std::function<Flattener(const Tensors&)>& body, const Flattener& first,
                  const WhileOptions& options, const Caller& caller);
/// Gives the last state, and the outputs.
std::pair<Tensors, Tensors> run_scan(const ScanBody& body, const Flattener& first, const Tensors& sequences,
                                     const ScanOptions& options, const Caller& caller);

/// `scan`, under the name of the library function that uses it.
template <class Body, class State, class Sequences>
auto scan_as(const Caller& caller, Body&& body, const State& first, const Sequences& sequences,
             const ScanOptions& options) {
  using Round = std::invoke_result_t<Body&, State, Sequences>;
  using Output = std::remove_cvref_t<std::tuple_element_t<1, Round>>;
  std::optional<Output> skeleton;
  const auto flat_body = [&](const Tensors& state, const Tensors& slices) {
    auto [next, output] = body(with_tensors(first, state), with_tensors(sequences, slices));
    if (!skeleton) skeleton = with_tensors<Output>(output, {});
    return std::pair(flat_tree<State>(std::move(next)), flat_tree<Output>(std::move(output)));
  };
  const auto [state, outputs] = run_scan(flat_body, flat_tree(first), flat_tree(sequences).tensors, options, caller);
  return std::pair(with_tensors(first, state), with_tensors(std::move(skeleton).value(), outputs));
}

}  // namespace detail

/// The result of `if_true()` if the one boolean in `predicate` is true, and else that of `if_false()`. Both must return
/// the same types. The branch that is not taken writes nothing, draws nothing and cannot fail on values.
template <class IfTrue, class IfFalse>
auto cond(const Tensor& predicate, IfTrue&& if_true, IfFalse&& if_false, Line line = {}) {
  using Result = std::remove_cvref_t<std::invoke_result_t<IfTrue&>>;
  if constexpr (std::is_void_v<Result>) {
    const auto flat = [](auto& branch) { return [&branch] { return branch(), detail::Flattener(); }; };
    detail::run_cond(predicate, flat(if_true), flat(if_false), {line, "cond"});
  } else {
    std::optional<Result> skeleton;
    const auto flat = [&](auto& branch) {
      return [&] {
        Result result = branch();
        skeleton = detail::with_tensors(result, {});
        return detail::flat_tree(std::move(result));
      };
    };
    const Tensors results = detail::run_cond(predicate, flat(if_true), flat(if_false), {line, "cond"});
    return detail::with_tensors(std::move(skeleton).value(), results);
  }
}

/// Replaces the state by `body(state)` as long as the one boolean in `condition(state)` is true, and returns the last.
/// The state keeps its types.
template <class Condition, class Body, class State>
State while_loop(Condition&& condition, Body&& body, const State& first, const WhileOptions& options = {},
                 Line line = {}) {
  const Tensors last = detail::run_while(
      [&](const Tensors& state) -> Tensor { return condition(detail::with_tensors(first, state)); },
      [&](const Tensors& state) { return detail::flat_tree<State>(body(detail::with_tensors(first, state))); },
      detail::flat_tree(first), options, {line, "while_loop"});
  return detail::with_tensors(first, last);
}

/// Calls `body(state, slices)` for each position of `sequences`, which returns the next state and an output. Gives the
/// last state, and the outputs stacked.
template <class Body, class State, class Sequences>
auto scan(Body&& body, const State& first, const Sequences& sequences, const ScanOptions& options = {},
          Line line = {}) {
  return detail::scan_as({line, "scan"}, body, first, sequences, options);
}

}  // namespace lockstep
