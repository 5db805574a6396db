#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lockstep/control_flow.hpp"
#include "lockstep/detail/wrapping.hpp"
#include "lockstep/layer.hpp"
#include "lockstep/layers/cells.hpp"
#include "lockstep/ops/shaping.hpp"

// A cell is a layer or function that takes one time step's input, the state and any further arguments, and returns the
// next state. The state is a tensor, or a vector, array or tuple of tensors; it, or its first tensor, is the output.
namespace lockstep {

/// What a `Recurrent` layer may be told of a batch. Any of these may be left out.
struct Sequences {
  /// Boolean [batch, time]. A step where it is false leaves that example's state alone, and has zeros as its output.
  Tensor mask = {};
  /// i64 [batch]: the same for all steps from that one on.
  Tensor lengths = {};
  /// The tensors of the first state, such as an LSTM's output and memory.
  Tensors state = {};
};

namespace detail {

/// Requires [batch, time, ...] with some time steps.
void require_time_steps(const Located& x, std::string_view kind);

template <class State>
Tensor output_of(const State& state) {
  if constexpr (std::is_same_v<State, Tensor>) {
    return state;
  } else if constexpr (std::is_same_v<State, Tensors>) {
    if (state.empty()) throw Error("[recurrent] the cell returned a state without tensors");
    return state.front();
  } else {
    return std::get<0>(state);
  }
}

/// A boolean [batch, time], or nothing if all steps count.
std::optional<Tensor> step_mask(const Located& x, const Sequences& sequences);
/// The tensors of a first state: those that are given, if any.
Tensors initial_state(Tensors own, const Tensors& given, Line line);
/// By example: `chosen` where the mask is true, and otherwise `other`, or zeros if that is not defined.
Tensor choose_rows(const Tensor& mask, const Tensor& chosen, const Tensor& other, Line line);

}  // namespace detail

/// A sequence as a list of one tensor per time step. It is cut up at the first use, which makes a trace grow with its
/// length.
class TimeSteps {
 public:
  /// Of [batch, time, ...].
  explicit TimeSteps(Tensor sequence, Line line = {}) : sequence_(std::move(sequence)), line_(line) {}

  const Tensor& sequence() const { return sequence_; }
  std::size_t size() const { return static_cast<std::size_t>(sequence_.dim(1)); }
  bool empty() const { return size() == 0; }

  operator const Tensors&() const { return parts(); }
  const Tensor& operator[](std::size_t time) const { return parts()[time]; }
  const Tensor& at(std::size_t time) const { return parts().at(time); }
  const Tensor& front() const { return parts().front(); }
  const Tensor& back() const { return parts().back(); }
  Tensors::const_iterator begin() const { return parts().begin(); }
  Tensors::const_iterator end() const { return parts().end(); }

 private:
  const Tensors& parts() const;

  Tensor sequence_;
  Line line_;
  mutable Tensors parts_;
};

template <class State>
struct Unrolled {
  /// After the last time step.
  State state;
  /// One per time step.
  TimeSteps outputs;

  Tensor last(Line line = {}) const { return select(outputs.sequence(), 1, -1, line); }
  /// [batch, time, ...]
  Tensor sequence(Line /*line*/ = {}) const { return outputs.sequence(); }
};

namespace detail {

/// `step` takes one time step's input and the state, and gives the next state.
template <class Step, class State>
Unrolled<State> scan_cell(const Step& step, const Located& x, const State& first, const std::optional<Tensor>& mask,
                          bool reverse) {
  using Slices = std::pair<Tensor, std::optional<Tensor>>;
  const auto round = [&](const State& state, const Slices& slices) {
    const auto& [input, counts] = slices;
    // Padding may hold anything, and a NaN there would reach the weights' gradients.
    State next = step(counts ? choose_rows(*counts, input, {}, x.line) : input, state);
    Tensor output = output_of(next);
    if (!counts) return std::pair(next, output);
    const Tensors before = flat_tree(state).tensors;
    Tensors after = flat_tree(next).tensors;
    output = choose_rows(*counts, output, {}, x.line);
    for (std::size_t part = 0; part < after.size() && part < before.size(); ++part)
      after[part] = choose_rows(*counts, after[part], before[part], x.line);
    return std::pair(with_tensors(next, after), output);
  };
  auto [state, outputs] =
      scan_as({x.line, "recurrent"}, round, first, Slices(x.tensor, mask), {.axis = 1, .reverse = reverse});
  return {std::move(state), TimeSteps(std::move(outputs), x.line)};
}

}  // namespace detail

/// Runs a cell over `x`, [batch, time, ...], from `state`, and passes `arguments`, such as a `Phase`, on to it. The
/// cell keeps its own path. This is a `scan`, so a graph traces the cell once.
template <class Cell, class State, class... Arguments>
Unrolled<State> unroll(Cell&& cell, const Located& x, const State& state, Arguments&&... arguments) {
  detail::require_time_steps(x, "recurrent");
  const auto step = [&](const Tensor& input, const State& now) {
    return detail::call_from(x.line, cell, input, now, arguments...);
  };
  return detail::scan_cell(step, x, state, std::nullopt, false);
}

enum class Returns {
  last,      ///< the output that was computed last
  sequence,  ///< [batch, time, ...], in the input's order of time
};

template <class Cell>
struct RecurrentOptions {
  detail::OptionsOf<Cell> cell = {};
  Returns returns = Returns::last;
  /// Whether to run from the last time step to the first.
  bool reverse = false;
};

/// `unroll` over a child of its own, named "cell", from the state that the cell's `initial_state(batch)` gives.
/// `LSTMCell` and `GRUCell` take the whole sequence in one op.
template <class Cell>
class Recurrent : public Layer<Recurrent<Cell>>, detail::BuiltIn {
 public:
  using Options = RecurrentOptions<Cell>;
  using State = decltype(std::declval<Cell&>().initial_state(std::int64_t{}));
  explicit Recurrent(Options options)
      : cell(detail::add_inner<Cell>(*this, "cell", std::move(options.cell))),
        returns_(options.returns),
        reverse_(options.reverse) {}

  template <class... Arguments>
    requires detail::Forwards<Cell, const State, Arguments...>
  Tensor forward(const Tensor& x, Arguments&&... arguments) {
    if constexpr (std::is_same_v<Cell, LSTMCell> || std::is_same_v<Cell, GRUCell>) {
      const Tensor outputs = cell.sequence(in_order(x));
      return returns_ == Returns::last ? select(outputs, 1, -1) : in_order(outputs);
    } else {
      return forward(x, Sequences(), arguments...);
    }
  }

  /// With `Returns::last` it gives the output of each example's last step that counts.
  template <class... Arguments>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): a reference would lose to the overload above
  Tensor forward(const Tensor& x, Sequences sequences, Arguments&&... arguments) {
    const Unrolled<State> result = unrolled(x, sequences, arguments...);
    return returns_ == Returns::last ? detail::output_of(result.state) : result.sequence();
  }

  /// The last state too, as an encoder hands it to a decoder. The outputs are in the input's order of time.
  template <class... Arguments>
  Unrolled<State> unrolled(const Located& x, const Sequences& sequences, Arguments&&... arguments) {
    detail::require_time_steps(x, "recurrent");
    const std::optional<Tensor> mask = detail::step_mask(x, sequences);
    const State own = cell.initial_state(x.tensor.dim(0));
    const Tensors first = detail::initial_state(detail::flat_tree(own).tensors, sequences.state, x.line);
    const auto step = [&](const Tensor& input, const State& state) {
      return detail::call_from(x.line, cell, input, state, arguments...);
    };
    return detail::scan_cell(step, x, detail::with_tensors(own, first), mask, reverse_);
  }

  Cell& cell;

 private:
  Tensor in_order(const Tensor& x) const { return reverse_ ? slice(x, {{}, {.step = -1}}) : x; }

  Returns returns_;
  bool reverse_;
};

}  // namespace lockstep
