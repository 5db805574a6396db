#include <cmath>

#include "kernels/recurrence/time_loop.hpp"

namespace lockstep::detail::reference {
namespace {

double gate_of(double total) { return 1 / (1 + std::exp(-total)); }

void lstm_step(const CellRow<double>& row) {
  const std::int64_t units = row.units;
  for (std::int64_t index = 0; index < 4 * units; ++index) {
    const double total = row.from_input[index] + row.from_state[index];
    row.saved[index] = index / units == 2 ? std::tanh(total) : gate_of(total);
  }
  for (std::int64_t unit = 0; unit < units; ++unit) {
    double* const saved = row.saved + unit;
    saved[4 * units] = saved[units] * row.earlier[unit] + saved[0] * saved[2 * units];
    row.output[unit] = saved[3 * units] * std::tanh(saved[4 * units]);
  }
}

void lstm_step_gradient(const CellGradientRow<double>& row) {
  const std::int64_t units = row.units;
  for (std::int64_t unit = 0; unit < units; ++unit) {
    const double* const saved = row.saved + unit;
    const auto [input, forget, candidate, shown] =
        std::array{saved[0], saved[units], saved[2 * units], saved[3 * units]};
    const double squashed = std::tanh(saved[4 * units]);
    const double of_output = row.given[unit] + row.through_gates[unit];
    const double of_memory = row.of_earlier[unit] + of_output * shown * (1 - squashed * squashed);
    row.of_input[unit] = of_memory * candidate * input * (1 - input);
    row.of_input[units + unit] = of_memory * row.earlier[unit] * forget * (1 - forget);
    row.of_input[2 * units + unit] = of_memory * input * (1 - candidate * candidate);
    row.of_input[3 * units + unit] = of_output * squashed * shown * (1 - shown);
    row.of_earlier[unit] = of_memory * forget;
  }
}

void gru_step(const CellRow<double>& row) {
  const std::int64_t units = row.units;
  for (std::int64_t index = 0; index < 2 * units; ++index) {
    row.saved[index] = gate_of(row.from_input[index] + row.from_state[index] + row.bias[index]);
  }
  for (std::int64_t unit = 0; unit < units; ++unit) {
    double* const saved = row.saved + unit;
    saved[3 * units] = row.from_state[2 * units + unit] + row.bias[2 * units + unit];
    saved[2 * units] = std::tanh(row.from_input[2 * units + unit] + saved[units] * saved[3 * units]);
    row.output[unit] = saved[0] * row.earlier[unit] + (1 - saved[0]) * saved[2 * units];
  }
}

void gru_step_gradient(const CellGradientRow<double>& row) {
  const std::int64_t units = row.units;
  for (std::int64_t unit = 0; unit < units; ++unit) {
    const double* const saved = row.saved + unit;
    const auto [update, reset, candidate, recalled] =
        std::array{saved[0], saved[units], saved[2 * units], saved[3 * units]};
    const double of_output = row.given[unit] + row.through_gates[unit] + row.of_earlier[unit];
    const double of_candidate = of_output * (1 - update) * (1 - candidate * candidate);
    row.of_input[unit] = row.of_state[unit] = of_output * (row.earlier[unit] - candidate) * update * (1 - update);
    row.of_input[units + unit] = row.of_state[units + unit] = of_candidate * recalled * reset * (1 - reset);
    row.of_input[2 * units + unit] = of_candidate;
    row.of_state[2 * units + unit] = of_candidate * reset;
    row.of_earlier[unit] = of_output * update;
  }
}

}  // namespace

Kernel recurrence(const RecurrenceShape& shape) {
  return TimeLoop<double>(shape, matmul(state_matmul(shape)))
      .kernel(shape.cell == CellKind::gru ? gru_step : lstm_step);
}

Kernel recurrence_gradient(const RecurrenceShape& shape) {
  return TimeLoop<double>(shape, matmul(state_gradient_matmul(shape)))
      .kernel(shape.cell == CellKind::gru ? gru_step_gradient : lstm_step_gradient);
}

}  // namespace lockstep::detail::reference
