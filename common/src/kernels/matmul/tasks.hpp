#pragma once

#include <numeric>

#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/microkernels.hpp"
#include "kernels/matmul/shape.hpp"

namespace lockstep::detail::kernels {

/// A matrix of fewer floats is likely to be in the second-level cache.
inline constexpr std::int64_t cached_floats = 1 << 16;

inline Strided left_of(const MatmulShape& shape, const float* data) {
  return {data, shape.transpose_left ? shape.rows : shape.depth, shape.transpose_left};
}

inline Strided right_of(const MatmulShape& shape, const float* data) {
  return {data, shape.transpose_right ? shape.depth : shape.columns, shape.transpose_right};
}

/// A task is one block of one product. Workers share the batch if they can, and else the longer side, so that what they
/// all read is the smaller operand.
class MatmulTasks {
 public:
  static constexpr std::int64_t most_rows = 256;
  static constexpr std::int64_t most_columns = 1024;

  /// Fewer columns than `lanes` cost as much as that many. A block has whole panels.
  MatmulTasks(const MatmulShape& shape, std::int64_t lanes, std::int64_t panel, Threads threads)
      : workers(threads == Threads::one
                    ? 1
                    : workers_for_flops(flops(shape) * static_cast<double>(divide_up(lanes, shape.columns)))),
        shape_(shape) {
    const std::int64_t shares = shape.batch >= 4 * workers ? 1 : workers / std::gcd<std::int64_t>(shape.batch, workers);
    const std::int64_t panels = divide_up(shape.columns, panel);
    const bool by_columns = shape.columns > shape.rows && (panels % shares == 0 || panels >= 4 * shares);
    row_block = even_block(divide_up(shape.rows, by_columns ? 1 : shares), most_rows);
    // A second task each lets a worker whose core is slowed hand some of its share over.
    const bool has_few = shares > 1 && by_columns && shape.rows <= most_rows && !shape.transpose_left;
    const std::int64_t across = !by_columns ? 1 : has_few && shape.columns >= 512 * shares ? 2 * shares : shares;
    column_block = even_block(divide_up(shape.columns, across), most_columns, panel);
  }

  /// Calls `task(item, rows, columns, worker)` for each.
  template <class Task>
  void run(const Task& task) const {
    const std::int64_t across = divide_up(shape_.columns, column_block);
    const std::int64_t down = divide_up(shape_.rows, row_block);
    run_tasks(workers, shape_.batch * down * across, [&](std::int64_t number, std::int64_t, int worker) {
      task(number / across / down, block_of(shape_.rows, row_block, number / across % down),
           block_of(shape_.columns, column_block, number % across), worker);
    });
  }

  int workers;
  std::int64_t row_block = 0;
  std::int64_t column_block = 0;

 private:
  MatmulShape shape_;
};

template <class Plan>
Kernel matmul_kernel(const std::shared_ptr<Plan>& plan, const std::string& algorithm, const MatmulShape& shape,
                     Addend addend) {
  Kernel kernel = kernel_of(plan, algorithm);
  kernel.packings = plan->packings();
  kernel.flops = flops(shape);
  if (addend == Addend::matrix) kernel.overwrites = {{.output = 0, .input = 2}};
  return kernel;
}

}  // namespace lockstep::detail::kernels
