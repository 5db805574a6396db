#include "kernels/softmax.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/indices.hpp"

namespace lockstep::detail::reference {

namespace {

/// What a softmax subtracts from a row, and the sum of exponentials that it then divides by.
std::pair<double, double> shift_and_divisor(const double* x, std::int64_t columns) {
  const double largest = *std::max_element(x, x + columns);
  const double shift = std::isinf(largest) && largest < 0 ? 0 : largest;
  double sum = 0;
  for (std::int64_t column = 0; column < columns; ++column) sum += std::exp(x[column] - shift);
  return {shift, sum == 0 ? 1 : sum};
}

}  // namespace

Kernel softmax(const SoftmaxShape& shape, bool logarithm) {
  return {.run = [=](const Operands& operands) {
    for (std::int64_t row = 0; row < shape.rows; ++row) {
      const double* x = operands.input<double>(0) + row * shape.columns;
      double* y = operands.output<double>(0) + row * shape.columns;
      const auto [largest, sum] = shift_and_divisor(x, shape.columns);
      for (std::int64_t column = 0; column < shape.columns; ++column) {
        y[column] = logarithm ? x[column] - largest - std::log(sum) : std::exp(x[column] - largest) / sum;
      }
    }
  }};
}

Kernel softmax_gradient(const SoftmaxShape& shape) {
  return {.run = [=](const Operands& operands) {
    for (std::int64_t row = 0; row < shape.rows; ++row) {
      const double* dy = operands.input<double>(0) + row * shape.columns;
      const double* y = operands.input<double>(1) + row * shape.columns;
      double* dx = operands.output<double>(0) + row * shape.columns;
      const double sum = std::inner_product(dy, dy + shape.columns, y, 0.0);
      for (std::int64_t column = 0; column < shape.columns; ++column) dx[column] = y[column] * (dy[column] - sum);
    }
  }};
}

Kernel cross_entropy(const SoftmaxShape& shape) {
  return {.run = [=](const Operands& operands) {
    const auto* labels = operands.input<std::int64_t>(1);
    check_indices({labels, labels + shape.rows}, shape.columns);
    for (std::int64_t row = 0; row < shape.rows; ++row) {
      const double* x = operands.input<double>(0) + row * shape.columns;
      const auto [shift, sum] = shift_and_divisor(x, shape.columns);
      operands.output<double>(0)[row] = std::log(sum) - (x[labels[row]] - shift);
      operands.output<double>(1)[2 * row] = shift;
      operands.output<double>(1)[2 * row + 1] = 1 / sum;
    }
  }};
}

Kernel cross_entropy_gradient(const SoftmaxShape& shape) {
  return {.run = [=](const Operands& operands) {
    for (std::int64_t row = 0, index = 0; row < shape.rows; ++row) {
      const double* statistics = operands.input<double>(3) + 2 * row;
      for (std::int64_t column = 0; column < shape.columns; ++column, ++index) {
        const double share = std::exp(operands.input<double>(0)[index] - statistics[0]) * statistics[1];
        const double truth = column == operands.input<std::int64_t>(1)[row] ? 1 : 0;
        operands.output<double>(0)[index] = (share - truth) * operands.input<double>(2)[row];
      }
    }
  }};
}

}  // namespace lockstep::detail::reference
