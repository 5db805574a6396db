#include "kernels/matmul/finish.hpp"

#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/microkernels.hpp"

namespace lockstep::detail::kernels {

Kernel with_finish(Kernel kernel, Addend addend, FusedRelu relu, std::int64_t rows, std::int64_t columns) {
  if (addend == Addend::none && !relu) return kernel;
  const int workers = workers_for(rows * columns, 1 << 15);
  kernel.run = [=, &code = microkernels(), sum = std::move(kernel.run)](const Operands& operands) {
    sum(operands);
    const Finish finish{addend == Addend::row ? operands.input(2) : nullptr, relu};
    parallel_ranges(workers, rows, [&](std::int64_t first, std::int64_t end, int) {
      for (std::int64_t at = first * columns; at < end * columns; at += columns) {
        float* row = operands.output(0) + at;
        code.finish_row(row, addend == Addend::matrix ? operands.input(2) + at : nullptr, finish, columns, row);
      }
    });
  };
  return kernel;
}

}  // namespace lockstep::detail::kernels
