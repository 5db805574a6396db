#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/matmul.hpp"
#include "kernels/recurrence.hpp"

// The loop over time, for either dtype. Each step is a matmul of the examples' states, and then a pass over its rows.
namespace lockstep::detail {

/// One example at one time step.
template <class Real>
struct CellRow {
  std::int64_t units;
  const Real* from_input;
  const Real* from_state;
  /// A GRU's recurrent bias.
  const Real* bias;
  /// An LSTM's memory, or a GRU's output, of the step before.
  const Real* earlier;
  Real* saved;
  Real* output;
};

template <class Real>
struct CellGradientRow {
  std::int64_t units;
  /// The output's gradient from outside, and through the next step's matmul.
  const Real* given;
  const Real* through_gates;
  const Real* earlier;
  const Real* saved;
  /// The gradient of the next step's `earlier`, which becomes that of this step's.
  Real* of_earlier;
  Real* of_input;
  /// For a GRU only.
  Real* of_state;
};

inline RecurrenceShape group_of(RecurrenceShape shape, int groups) {
  shape.batch /= groups;
  return shape;
}

inline MatmulShape state_matmul(const RecurrenceShape& shape) {
  return {.rows = shape.batch, .depth = shape.units, .columns = shape.gate_size(), .precision = shape.precision};
}

inline MatmulShape state_gradient_matmul(const RecurrenceShape& shape) {
  return {.rows = shape.batch,
          .depth = shape.gate_size(),
          .columns = shape.units,
          .transpose_right = true,
          .precision = shape.precision};
}

/// The batch is cut into `groups` of equal size, which go through time each on a thread of its own. For each, scratch
/// holds a state and a product for each example, a further state, a row of zeros, and then the matmul's own.
template <class Real>
class TimeLoop {
 public:
  /// `matmul` is for one group.
  TimeLoop(const RecurrenceShape& shape, Kernel matmul, int groups = 1)
      : shape_(group_of(shape, groups)),
        matmul_(std::move(matmul)),
        groups_(groups),
        workers_(groups > 1 ? 1 : workers_for(shape.batch * shape.units, 2048)),
        state_size_(kernels::whole_lines(shape_.batch * shape.units)),
        own_size_(2 * state_size_ + kernels::whole_lines(shape_.batch * shape.gate_size()) +
                  kernels::whole_lines(shape.units)),
        group_bytes_(own_size_ * sizeof(Real) + matmul_.scratch_bytes) {}

  template <class Row>
  Kernel kernel(void (*cell)(const Row&)) const {
    const auto run = [loop = *this, cell](const Operands& operands) {
      run_tasks(loop.groups_, loop.groups_, [&](std::int64_t group, std::int64_t, int) {
        const Operands own{operands.inputs, operands.outputs, operands.scratch + group * loop.group_bytes_};
        loop.run(own, group * loop.shape_.batch, cell);
      });
    };
    return {.run = run,
            .scratch_bytes = groups_ * group_bytes_,
            .packings = matmul_.packings,
            .flops = matmul_.flops * static_cast<double>(groups_ * shape_.steps)};
  }

 private:
  struct Scratch {
    Real *state, *further_state, *gates, *zeros;
  };

  Scratch zeroed_scratch(const Operands& operands) const {
    auto* const start = reinterpret_cast<Real*>(operands.scratch);
    std::fill_n(start, own_size_, Real{0});
    return {start, start + state_size_, start + 2 * state_size_, start + own_size_ - shape_.units};
  }

  void multiply(const Operands& operands, const Real* left, void* result) const {
    const std::array<const void*, 2> inputs{left, operands.inputs[1]};
    matmul_.run({inputs.data(), &result, operands.scratch + own_size_ * sizeof(Real)});
  }

  /// Calls `body(example, row)`, where `row` counts through time and the whole batch, in which the group begins at
  /// `first`.
  template <class Body>
  void for_each_example(std::int64_t first, std::int64_t step, const Body& body) const {
    parallel_ranges(workers_, shape_.batch, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      for (std::int64_t example = begin; example < end; ++example)
        body(example, (first + example) * shape_.steps + step);
    });
  }

  const Real* earlier(std::int64_t row, const Real* outputs, const Real* saved, const Real* zeros) const {
    if (row % shape_.steps == 0) return zeros;
    return (shape_.cell == CellKind::gru ? outputs + row * shape_.units : saved + row * shape_.saved_size()) -
           shape_.units;
  }

  void run(const Operands& operands, std::int64_t first, void (*cell)(const CellRow<Real>&)) const {
    const std::int64_t units = shape_.units;
    const Scratch scratch = zeroed_scratch(operands);
    Real* const outputs = operands.output<Real>(0);
    Real* const saved = operands.output<Real>(1);
    for (std::int64_t step = 0; step < shape_.steps; ++step) {
      if (step > 0) multiply(operands, scratch.state, scratch.gates);
      for_each_example(first, step, [&](std::int64_t example, std::int64_t row) {
        cell({.units = units,
              .from_input = operands.input<Real>(0) + row * shape_.gate_size(),
              .from_state = scratch.gates + example * shape_.gate_size(),
              .bias = shape_.cell == CellKind::gru ? operands.input<Real>(2) : nullptr,
              .earlier = earlier(row, outputs, saved, scratch.zeros),
              .saved = saved + row * shape_.saved_size(),
              .output = outputs + row * units});
        std::copy_n(outputs + row * units, units, scratch.state + example * units);
      });
    }
  }

  void run(const Operands& operands, std::int64_t first, void (*cell)(const CellGradientRow<Real>&)) const {
    const std::int64_t units = shape_.units;
    const std::int64_t gate_size = shape_.gate_size();
    const Scratch scratch = zeroed_scratch(operands);
    const Real* const given = operands.input<Real>(shape_.input_count());
    const Real* const outputs = operands.input<Real>(shape_.input_count() + 1);
    const Real* const saved = operands.input<Real>(shape_.input_count() + 2);
    Real* const of_states = operands.output<Real>(shape_.cell == CellKind::gru ? 1 : 0);
    for (std::int64_t step = shape_.steps - 1; step >= 0; --step) {
      for_each_example(first, step, [&](std::int64_t example, std::int64_t row) {
        cell({.units = units,
              .given = given + row * units,
              .through_gates = scratch.state + example * units,
              .earlier = earlier(row, outputs, saved, scratch.zeros),
              .saved = saved + row * shape_.saved_size(),
              .of_earlier = scratch.further_state + example * units,
              .of_input = operands.output<Real>(0) + row * gate_size,
              .of_state = of_states + row * gate_size});
        std::copy_n(of_states + row * gate_size, gate_size, scratch.gates + example * gate_size);
      });
      if (step > 0) multiply(operands, scratch.gates, scratch.state);
    }
  }

  RecurrenceShape shape_;
  Kernel matmul_;
  int groups_, workers_;
  std::int64_t state_size_, own_size_;
  std::size_t group_bytes_;
};

}  // namespace lockstep::detail
