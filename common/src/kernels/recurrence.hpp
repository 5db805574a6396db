#pragma once

#include <cstdint>

#include "lockstep/detail/kernel.hpp"
#include "lockstep/kernels.hpp"

namespace lockstep::detail {

enum class CellKind { lstm, gru };

/// The inputs are (from_input, recurrent kernel[, a GRU's recurrent bias]), as in detail/recurrence.hpp. No extent is
/// 0.
struct RecurrenceShape {
  CellKind cell;
  std::int64_t batch, steps, units;
  MatmulPrecision precision = MatmulPrecision::f32;

  std::size_t input_count() const { return cell == CellKind::gru ? 3 : 2; }
  std::int64_t gate_size() const { return (cell == CellKind::gru ? 3 : 4) * units; }
  /// What a step saves for the gradient: its gates, and an LSTM's memory or the state's share of a GRU's candidate.
  std::int64_t saved_size() const { return gate_size() + units; }
};

namespace kernels {

/// inputs -> (outputs, saved)
Kernel recurrence(const RecurrenceShape& shape);
/// (inputs..., the outputs' gradient, outputs, saved) -> the gradient of `from_input` and, for a GRU, that of the
/// state's product with the recurrent kernel, which in an LSTM is the same.
Kernel recurrence_gradient(const RecurrenceShape& shape);

}  // namespace kernels

namespace reference {

Kernel recurrence(const RecurrenceShape& shape);
Kernel recurrence_gradient(const RecurrenceShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
