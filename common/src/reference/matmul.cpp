#include "kernels/matmul.hpp"

#include <algorithm>

#include "core/parallel.hpp"
#include "kernels/matmul/shape.hpp"
#include "reference/matmul.hpp"

namespace lockstep::detail::reference {

Kernel matmul(const MatmulShape& shape) {
  const std::int64_t all_rows = shape.batch * shape.rows;
  const int workers = workers_for(all_rows * shape.depth * shape.columns, 1 << 18);
  const auto run = [=](const Operands& operands) {
    // Each task packs the right operand, so there are no more tasks than workers.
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
