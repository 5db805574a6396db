#include "kernels/softmax.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::detail::reference {

Kernel softmax(const SoftmaxShape& shape, bool logarithm) {
  return {.run = [=](const Operands& operands) {
    for (std::int64_t row = 0; row < shape.rows; ++row) {
      const double* x = operands.input<double>(0) + row * shape.columns;
      double* y = operands.output<double>(0) + row * shape.columns;
      double largest = *std::max_element(x, x + shape.columns);
      if (std::isinf(largest) && largest < 0) largest = 0;
      double sum = 0;
      for (std::int64_t column = 0; column < shape.columns; ++column) sum += std::exp(x[column] - largest);
      if (sum == 0) sum = 1;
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

}  // namespace lockstep::detail::reference
