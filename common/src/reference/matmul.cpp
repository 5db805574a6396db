#include "kernels/matmul.hpp"

#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>
#include <algorithm>

#include "core/parallel.hpp"
#include "kernels/matmul/shape.hpp"
#include "reference/matmul.hpp"

namespace lockstep::detail::reference {

void add_matmul(Factor left, Factor right, std::int64_t rows, std::int64_t depth, std::int64_t columns, double* sum,
                std::int64_t sum_stride) {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  const auto stored = [](Factor factor, std::int64_t height, std::int64_t width) {
    if (factor.transposed) std::swap(height, width);
    return Eigen::Map<const Matrix, Eigen::Unaligned, Stride>(factor.data, height, width, Stride(factor.stride));
  };
  const auto a = stored(left, rows, depth);
  const auto b = stored(right, depth, columns);
  Eigen::Map<Matrix, Eigen::Unaligned, Stride> c(sum, rows, columns, Stride(sum_stride));
  if (left.transposed && right.transposed) {
    c.noalias() += a.transpose() * b.transpose();
  } else if (left.transposed) {
    c.noalias() += a.transpose() * b;
  } else if (right.transposed) {
    c.noalias() += a * b.transpose();
  } else {
    c.noalias() += a * b;
  }
}

Kernel matmul(const MatmulShape& shape) {
  const std::int64_t all_rows = shape.batch * shape.rows;
  const int workers = workers_for(all_rows * shape.depth * shape.columns, 1 << 18);
  const auto run = [=](const Operands& operands) {
    // Eigen packs the right operand at each call, so there are no more tasks than workers.
    run_tasks(workers, workers, [&](std::int64_t task, std::int64_t, int) {
      std::int64_t begin = all_rows * task / workers;
      const std::int64_t end = all_rows * (task + 1) / workers;
      double* product = operands.output<double>(0);
      std::fill(product + begin * shape.columns, product + end * shape.columns, 0.0);
      while (begin < end) {
        const std::int64_t item = begin / shape.rows;
        const std::int64_t row = begin % shape.rows;
        const std::int64_t count = std::min(end - begin, shape.rows - row);
        const double* left = operands.input<double>(0) + item * shape.rows * shape.depth;
        const double* right = operands.input<double>(1) + item * shape.depth * shape.columns;
        add_matmul(
            shape.transpose_left ? Factor{left + row, shape.rows, true} : Factor{left + row * shape.depth, shape.depth},
            shape.transpose_right ? Factor{right, shape.depth, true} : Factor{right, shape.columns}, count, shape.depth,
            shape.columns, product + begin * shape.columns, shape.columns);
        begin += count;
      }
    });
  };
  return {.run = run, .flops = flops(shape), .algorithm = "reference"};
}

}  // namespace lockstep::detail::reference
