#include "ops/recurrence.hpp"

#include "kernels/recurrence.hpp"
#include "lockstep/detail/recurrence.hpp"
#include "ops/matmul.hpp"
#include "ops/support.hpp"

namespace lockstep::detail {
namespace {

RecurrenceShape recurrence_shape(CellKind cell, TypeSpan inputs, MatmulPrecision precision) {
  return {cell, inputs[0].shape[0], inputs[0].shape[1], inputs[1].shape[0], precision};
}

/// The same outputs, step by step. A GRU's bias is given for each example and step.
Tensor unrolled(CellKind cell, const Tensors& inputs) {
  const Tensors from_inputs = unstack(inputs[0], 1);
  const Tensors biases = cell == CellKind::gru ? unstack(inputs[2], 1) : Tensors();
  Tensor output = zeros({inputs[0].dim(0), inputs[1].dim(0)}, inputs[0].dtype());
  Tensor memory = output;
  Tensors outputs;
  for (std::size_t step = 0; step < from_inputs.size(); ++step) {
    const Tensor from_state = matmul(output, inputs[1]);
    if (cell == CellKind::gru) {
      output = gru_gates(from_inputs[step], from_state + biases[step], output);
    } else {
      const auto next = lstm_gates(from_inputs[step] + from_state, memory);
      output = next[0];
      memory = next[1];
    }
    outputs.push_back(output);
  }
  return stack(outputs, 1);
}

/// Its inputs and outputs are the kernel's. The last two inputs only save work: the rule treats them as functions of
/// the first.
template <CellKind cell>
struct RecurrenceGradient {
  static constexpr bool is_gru = cell == CellKind::gru;
  static constexpr std::string_view name = is_gru ? "gru_gradient" : "lstm_gradient";
  MatmulPrecision precision;

  void attributes(AttributeVisitor& visit) { visit_precision(visit, precision); }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Numerics numerics() const { return cancelling_op; }
  Types infer(TypeSpan inputs) const { return Types(is_gru ? 2 : 1, inputs[0]); }
  Tensors gradient(const Backward& backward) const {
    const UseMatmulPrecision as_forward(precision);
    const std::size_t count = backward.inputs.size() - 3;
    const auto first = [&](Tensors inputs) {
      // What flows to a bias of each step's own flows to that step's product too.
      if (is_gru) inputs[2] = broadcast_to(inputs[2], inputs[0].shape());
      const auto plain = [](const Tensors& own) -> Tensors { return {unrolled(cell, own)}; };
      const Tensors found =
          pull_back(plain, TensorSpan(inputs).first(count), TensorSpan(inputs).last(1), {true, false, is_gru});
      return is_gru ? Tensors{found[0], found[2]} : Tensors{found[0]};
    };
    Tensors gradients = pull_back(first, backward.inputs.first(count + 1), backward.gradients, backward.wanted);
    gradients.resize(backward.inputs.size());
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::recurrence_gradient
                            : reference::recurrence_gradient)(recurrence_shape(cell, inputs, precision));
  }
};

template <CellKind cell>
struct Recurrence {
  static constexpr std::string_view name = cell == CellKind::gru ? "gru" : "lstm";
  MatmulPrecision precision = matmul_precision();

  void attributes(AttributeVisitor& visit) { visit_precision(visit, precision); }
  Traits traits() const {
    return {.keeps_inputs = Traits::all, .keeps_outputs = Traits::all, .differentiable_outputs = 1};
  }
  Numerics numerics() const { return cancelling_op; }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs);
    require(inputs[0].shape.rank() == 3 && inputs[0].shape[1] > 0 && inputs[1].shape.rank() == 2,
            "needs [batch, time, gates] with some time steps, and a matrix, not ", inputs[0].shape, " and ",
            inputs[1].shape);
    const RecurrenceShape shape = recurrence_shape(cell, inputs, precision);
    for (const Type& input : inputs) {
      require(input.shape[input.shape.rank() - 1] == shape.gate_size(), shape.units, " units have ", shape.gate_size(),
              " gates, which does not fit ", input.shape);
    }
    return {{inputs[0].dtype, with_extent(inputs[0].shape, 2, shape.units)},
            {inputs[0].dtype, with_extent(inputs[0].shape, 2, shape.saved_size())}};
  }
  Tensors gradient(const Backward& backward) const {
    const UseMatmulPrecision as_forward(precision);
    const Tensor& outputs = backward.outputs[0];
    Tensors operands(backward.inputs.begin(), backward.inputs.end());
    operands.insert(operands.end(), {backward.gradient(), stop_gradient(outputs), backward.outputs[1]});
    const Tensors found = bind_all(RecurrenceGradient<cell>{precision}, operands);
    const std::int64_t rows = outputs.dim(0) * outputs.dim(1);
    const Tensor of_products = reshape(found.back(), {rows, found.back().dim(2)});
    Tensors gradients(backward.inputs.size());
    gradients[0] = found[0];
    if (backward.wanted[1]) {
      const Tensor states = pad(slice(outputs, {{}, {.stop = -1}}), {0, 1, 0}, {0, 0, 0});
      gradients[1] = matmul(reshape(states, {rows, outputs.dim(2)}), of_products, {.transpose_left = true});
    }
    if (gradients.size() > 2 && backward.wanted[2]) gradients[2] = sum(of_products, {0});
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::recurrence : reference::recurrence)(recurrence_shape(cell, inputs, precision));
  }
};

}  // namespace

std::array<Tensor, 2> lstm_gates(const Tensor& total, const Tensor& memory) {
  const Tensors gates = split(total, 4, 1);
  const Tensor candidate = tanh(gates[2]);
  const Tensor written = sigmoid(gates[0]) * candidate;
  const Tensor next_memory = sigmoid(gates[1]) * memory + written;
  const Tensor shown = sigmoid(gates[3]);
  return {shown * tanh(next_memory), next_memory};
}

Tensor gru_gates(const Tensor& from_input, const Tensor& from_state, const Tensor& state) {
  const Tensors inputs = split(from_input, 3, 1);
  const Tensors states = split(from_state, 3, 1);
  const Tensor update = sigmoid(inputs[0] + states[0]);
  const Tensor reset = sigmoid(inputs[1] + states[1]);
  return lerp(tanh(inputs[2] + reset * states[2]), state, update);
}

Tensor lstm(const Tensor& from_input, const Tensor& recurrent_kernel) {
  return detail::bind(Recurrence<CellKind::lstm>{}, {from_input, recurrent_kernel});
}

Tensor gru(const Tensor& from_input, const Tensor& recurrent_kernel, const Tensor& recurrent_bias) {
  return detail::bind(Recurrence<CellKind::gru>{}, {from_input, recurrent_kernel, recurrent_bias});
}

}  // namespace lockstep::detail
