#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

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

/// The slices along axis 1, of which there must be some.
Tensors time_steps(const Located& x, std::string_view kind);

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

/// The tensors of a state, in order.
template <class State>
std::vector<Tensor*> parts_of(State& state) {
  if constexpr (std::is_same_v<State, Tensor>) {
    return {&state};
  } else if constexpr (std::is_same_v<State, Tensors>) {
    std::vector<Tensor*> parts;
    for (Tensor& part : state) parts.push_back(&part);
    return parts;
  } else {
    return std::apply([](auto&... parts) { return std::vector<Tensor*>{&parts...}; }, state);
  }
}

/// For each time step a boolean [batch], or nothing if all steps count.
Tensors step_masks(const Located& x, const Sequences& sequences);
void set_initial_state(const std::vector<Tensor*>& parts, const Tensors& given, Line line);
/// By example: `chosen` where the mask is true, and otherwise `other`, or zeros if that is not defined.
Tensor choose_rows(const Tensor& mask, const Tensor& chosen, const Tensor& other, Line line);

}  // namespace detail

template <class State>
struct Unrolled {
  /// After the last time step.
  State state;
  /// One per time step.
  Tensors outputs;

  Tensor last() const { return outputs.back(); }
  /// [batch, time, ...]
  Tensor sequence(Line line = {}) const { return stack(outputs, 1, line); }
};

/// Runs a cell over `x`, [batch, time, ...], from `state`, and passes `arguments`, such as a `Phase`, on to it. The
/// cell keeps its own path.
template <class Cell, class State, class... Arguments>
Unrolled<State> unroll(Cell&& cell, const Located& x, State state, Arguments&&... arguments) {
  Unrolled<State> result{std::move(state), {}};
  for (const Tensor& input : detail::time_steps(x, "recurrent")) {
    result.state = detail::call_from(x.line, cell, input, std::as_const(result.state), arguments...);
    result.outputs.push_back(detail::output_of(result.state));
  }
  return result;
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
      auto result = unroll(cell, in_order(x), cell.initial_state(x.dim(0)), arguments...);
      if (returns_ == Returns::last) return result.last();
      if (reverse_) std::reverse(result.outputs.begin(), result.outputs.end());
      return result.sequence();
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
    const Tensors inputs = detail::time_steps(x, "recurrent");
    const Tensors masks = detail::step_masks(x, sequences);
    Unrolled<State> result{cell.initial_state(x.tensor.dim(0)), Tensors(inputs.size())};
    detail::set_initial_state(detail::parts_of(result.state), sequences.state, x.line);
    for (std::size_t turn = 0; turn < inputs.size(); ++turn) {
      const std::size_t time = reverse_ ? inputs.size() - 1 - turn : turn;
      // Padding may hold anything, and a NaN there would reach the weights' gradients.
      const Tensor input = masks.empty() ? inputs[time] : detail::choose_rows(masks[time], inputs[time], {}, x.line);
      State next = detail::call_from(x.line, cell, input, std::as_const(result.state), arguments...);
      result.outputs[time] = detail::output_of(next);
      if (!masks.empty()) {
        result.outputs[time] = detail::choose_rows(masks[time], result.outputs[time], {}, x.line);
        const std::vector<Tensor*> before = detail::parts_of(result.state);
        const std::vector<Tensor*> after = detail::parts_of(next);
        for (std::size_t part = 0; part < after.size(); ++part) {
          *after[part] = detail::choose_rows(masks[time], *after[part], *before.at(part), x.line);
        }
      }
      result.state = std::move(next);
    }
    return result;
  }

  Cell& cell;

 private:
  Tensor in_order(const Tensor& x) const { return reverse_ ? slice(x, {{}, {.step = -1}}) : x; }

  Returns returns_;
  bool reverse_;
};

}  // namespace lockstep
