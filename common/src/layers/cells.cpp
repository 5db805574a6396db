#include "lockstep/layers/cells.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/recurrence.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"
#include "ops/recurrence.hpp"

namespace lockstep {
namespace {

void check_call(std::string_view kind, const Module& cell, const Tensor& x, std::span<const Tensor> state,
                std::int64_t units) {
  detail::require_rank(kind, x, 2, "[batch, channels]");
  detail::require_dtype(kind, x, cell);
  const Type expected{cell.dtype(), {x.dim(0), units}};
  for (const Tensor& part : state) {
    if (part.type() != expected)
      detail::fail(kind, detail::text("the state must be ", expected, ", but is ", part.type()));
  }
}

void check_sequence(std::string_view kind, const Module& cell, const Tensor& x) {
  detail::require_rank(kind, x, 3, "[batch, time, channels]");
  detail::require_dtype(kind, x, cell);
  if (x.dim(1) == 0) detail::fail("recurrent", detail::text("input ", x.type(), " has no time steps"));
}

template <class Options>
void make_kernels(Module& cell, const Options& options, std::int64_t channels, std::int64_t gates,
                  detail::CellVariables& variables) {
  if (variables.recurrent_kernel.defined()) return;
  const std::int64_t columns = Shape{gates, options.units}.count();
  variables.kernel = cell.parameter("kernel", {channels, columns}, options.kernel_initializer);
  variables.recurrent_kernel =
      cell.parameter("recurrent_kernel", {options.units, columns}, options.recurrent_initializer);
}

Tensor total_bias(const Tensor& bias) { return bias.rank() == 2 ? sum(bias, 0) : bias; }

Initializer lstm_bias_initializer(const LSTMCellOptions& options) {
  if (!options.unit_forget_bias || !options.bias_initializer) return options.bias_initializer;
  return [&options](const Shape& shape, Sampler& sampler) {
    Tensors gates = split(options.bias_initializer(shape, sampler), 4, 0);
    gates[1] = ones_like(gates[1]);
    return concat(gates, 0);
  };
}

}  // namespace

LSTMCell::LSTMCell(Options options) : options_(std::move(options)) {
  detail::OptionCheck("lstm_cell", *this).at_least_one("units", options_.units);
}

LSTMCell::State LSTMCell::initial_state(std::int64_t batch, Line line) const {
  return {zeros({batch, options_.units}, dtype(), line), zeros({batch, options_.units}, dtype(), line)};
}

void LSTMCell::make_variables(std::int64_t channels) {
  make_kernels(*this, options_, channels, 4, variables_);
  if (options_.use_bias && !variables_.bias.defined()) {
    const Initializer first = lstm_bias_initializer(options_);
    const auto both = [&](const Shape& shape, Sampler& sampler) {
      const Tensor row = first({shape[1]}, sampler);
      return stack({row, options_.bias_initializer({shape[1]}, sampler)}, 0);
    };
    variables_.bias = parameter("bias", expected_weights().back().shape, options_.two_biases && first ? both : first);
  }
}

LSTMCell::State LSTMCell::forward(const Tensor& x, const State& state) {
  check_call("lstm_cell", *this, x, state, options_.units);
  make_variables(x.dim(1));
  const auto& [output, memory] = state;
  Tensor total = matmul(x, variables_.kernel.value());
  total += matmul(output, variables_.recurrent_kernel.value());
  if (options_.use_bias) total += total_bias(variables_.bias);
  return detail::lstm_gates(total, memory);
}

Tensor LSTMCell::sequence(const Located& x) {
  const detail::LayerScope scope(*this, std::nullopt, x, true);
  check_sequence("lstm_cell", *this, x.tensor);
  make_variables(x.tensor.dim(2));
  Tensor from_input = matmul(x.tensor, variables_.kernel.value());
  if (options_.use_bias) from_input += total_bias(variables_.bias);
  return detail::lstm(from_input, variables_.recurrent_kernel.value());
}

GRUCell::GRUCell(Options options) : options_(std::move(options)) {
  detail::OptionCheck("gru_cell", *this).at_least_one("units", options_.units);
}

Tensor GRUCell::initial_state(std::int64_t batch, Line line) const {
  return zeros({batch, options_.units}, dtype(), line);
}

void GRUCell::make_variables(std::int64_t channels) {
  make_kernels(*this, options_, channels, 3, variables_);
  if (options_.use_bias && !variables_.bias.defined()) {
    variables_.bias = parameter("bias", {2, 3 * options_.units}, options_.bias_initializer);
  }
}

Tensor GRUCell::forward(const Tensor& x, const Tensor& state) {
  check_call("gru_cell", *this, x, {&state, 1}, options_.units);
  make_variables(x.dim(1));
  Tensor from_input = matmul(x, variables_.kernel.value());
  Tensor from_state = matmul(state, variables_.recurrent_kernel.value());
  if (options_.use_bias) {
    const Tensors biases = unstack(variables_.bias.value(), 0);
    from_input += biases[0];
    from_state += biases[1];
  }
  return detail::gru_gates(from_input, from_state, state);
}

Tensor GRUCell::sequence(const Located& x) {
  const detail::LayerScope scope(*this, std::nullopt, x, true);
  check_sequence("gru_cell", *this, x.tensor);
  make_variables(x.tensor.dim(2));
  const Tensors biases = unstack(options_.use_bias ? variables_.bias.value() : zeros({2, 3 * options_.units}), 0);
  const Tensor from_input = matmul(x.tensor, variables_.kernel.value()) + biases[0];
  return detail::gru(from_input, variables_.recurrent_kernel.value(), biases[1]);
}

}  // namespace lockstep
