// Each direction is a matrix product with the patches: one row per output position, holding the input values of one
// group that its window covers, in the order of the weights.
#include "kernels/convolution.hpp"

#include <algorithm>

#include "core/parallel.hpp"
#include "kernels/convolution/shape.hpp"
#include "reference/matmul.hpp"

namespace lockstep::detail::reference {
namespace {

/// Consecutive output positions, counted over the whole batch, and one group of channels.
struct Block {
  std::int64_t first;
  std::int64_t count;
  std::int64_t group;
};

struct Patches {
  explicit Patches(const ConvolutionShape& convolution)
      : shape(convolution),
        channels(shape.input_channels / shape.groups),
        filters(shape.output_channels / shape.groups),
        length(area(shape.window) * channels),
        block_rows(std::clamp<std::int64_t>((1 << 17) / length, 1, shape.batch * area(shape.output))),
        workers(workers_for(shape.batch,
                            static_cast<std::int64_t>(1e6 * static_cast<double>(shape.batch) / flops(shape)) + 1)) {}

  std::int64_t block_size() const { return block_rows * length; }
  /// Where the block starts in y.
  std::int64_t output_offset(Block block) const { return block.first * shape.output_channels + block.group * filters; }

  /// Calls `body(block, worker)`. The images are shared out evenly, and `worker` numbers the share.
  template <class Body>
  void for_each_block(const Body& body) const {
    run_tasks(workers, workers, [&](std::int64_t worker, std::int64_t, int) {
      const std::int64_t first_image = shape.batch * worker / workers;
      const std::int64_t end = shape.batch * (worker + 1) / workers * area(shape.output);
      for (std::int64_t first = first_image * area(shape.output); first < end; first += block_rows) {
        for (std::int64_t group = 0; group < shape.groups; ++group) {
          body(Block{first, std::min(block_rows, end - first), group}, worker);
        }
      }
    });
  }

  /// Calls `body(offset in the patches, offset in x)` for each run of `channels` values that is not padding.
  template <class Body>
  void for_each_tap(Block block, const Body& body) const {
    for (std::int64_t index = 0; index < block.count; ++index) {
      const std::int64_t image = (block.first + index) / area(shape.output);
      const std::int64_t position = (block.first + index) % area(shape.output);
      const std::int64_t top = position / shape.output.width * shape.stride.height - shape.before.height;
      const std::int64_t left = position % shape.output.width * shape.stride.width - shape.before.width;
      for (std::int64_t i = 0; i < shape.window.height; ++i) {
        for (std::int64_t j = 0; j < shape.window.width; ++j) {
          const std::int64_t row = top + i * shape.dilation.height;
          const std::int64_t column = left + j * shape.dilation.width;
          if (row < 0 || row >= shape.input.height || column < 0 || column >= shape.input.width) continue;
          const std::int64_t pixel = (image * shape.input.height + row) * shape.input.width + column;
          body(index * length + (i * shape.window.width + j) * channels,
               pixel * shape.input_channels + block.group * channels);
        }
      }
    }
  }

  void gather(const double* x, Block block, double* patches) const {
    std::fill_n(patches, block.count * length, 0.0);
    for_each_tap(block, [&](std::int64_t to, std::int64_t from) { std::copy_n(x + from, channels, patches + to); });
  }

  Kernel kernel(KernelFunction run, std::int64_t scratch_per_worker) const {
    return {.run = std::move(run),
            .scratch_bytes = static_cast<std::size_t>(workers * scratch_per_worker) * sizeof(double),
            .flops = flops(shape),
            .algorithm = "reference"};
  }

  ConvolutionShape shape;
  std::int64_t channels;
  std::int64_t filters;
  std::int64_t length;
  std::int64_t block_rows;
  int workers;
};

double* scratch(const Operands& operands, std::int64_t offset) {
  return reinterpret_cast<double*>(operands.scratch) + offset;
}

void add_bias(const double* bias, std::int64_t channels, std::int64_t pixels, double* image) {
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t channel = 0; channel < channels; ++channel) image[pixel * channels + channel] += bias[channel];
  }
}

}  // namespace

Kernel convolution(const ConvolutionShape& shape, bool bias) {
  const Patches plan(shape);
  const auto run = [=](const Operands& operands) {
    const std::int64_t pixels = shape.batch * area(shape.output);
    auto* y = operands.output<double>(0);
    std::fill_n(y, pixels * shape.output_channels, 0.0);
    plan.for_each_block([&](Block block, std::int64_t worker) {
      double* patches = scratch(operands, worker * plan.block_size());
      plan.gather(operands.input<double>(0), block, patches);
      add_matmul({patches, plan.length},
                 {operands.input<double>(1) + block.group * plan.filters, shape.output_channels}, block.count,
                 plan.length, plan.filters, y + plan.output_offset(block), shape.output_channels);
    });
    if (bias) add_bias(operands.input<double>(2), shape.output_channels, pixels, y);
  };
  return plan.kernel(run, plan.block_size());
}

Kernel convolution_input_gradient(const ConvolutionShape& shape, bool bias) {
  const Patches plan(shape);
  const auto run = [=](const Operands& operands) {
    const std::int64_t pixels = shape.batch * area(shape.input);
    auto* dx = operands.output<double>(0);
    std::fill_n(dx, pixels * shape.input_channels, 0.0);
    plan.for_each_block([&](Block block, std::int64_t worker) {
      double* patches = scratch(operands, worker * plan.block_size());
      std::fill_n(patches, block.count * plan.length, 0.0);
      add_matmul({operands.input<double>(0) + plan.output_offset(block), shape.output_channels},
                 {operands.input<double>(1) + block.group * plan.filters, shape.output_channels, true}, block.count,
                 plan.filters, plan.length, patches, plan.length);
      plan.for_each_tap(block, [&](std::int64_t from, std::int64_t to) {
        for (std::int64_t channel = 0; channel < plan.channels; ++channel) dx[to + channel] += patches[from + channel];
      });
    });
    if (bias) add_bias(operands.input<double>(2), shape.input_channels, pixels, dx);
  };
  return plan.kernel(run, plan.block_size());
}

Kernel convolution_weight_gradient(const ConvolutionShape& shape) {
  const Patches plan(shape);
  const std::int64_t count = weight_count(shape);
  const auto run = [=](const Operands& operands) {
    double* sums = scratch(operands, plan.workers * plan.block_size());
    std::fill_n(sums, plan.workers * count, 0.0);
    plan.for_each_block([&](Block block, std::int64_t worker) {
      double* patches = scratch(operands, worker * plan.block_size());
      plan.gather(operands.input<double>(0), block, patches);
      add_matmul({patches, plan.length, true},
                 {operands.input<double>(1) + plan.output_offset(block), shape.output_channels}, plan.length,
                 block.count, plan.filters, sums + worker * count + block.group * plan.filters, shape.output_channels);
    });
    auto* gradient = operands.output<double>(0);
    std::copy_n(sums, count, gradient);
    for (int worker = 1; worker < plan.workers; ++worker) {
      for (std::int64_t index = 0; index < count; ++index) gradient[index] += sums[worker * count + index];
    }
  };
  return plan.kernel(run, plan.block_size() + count);
}

}  // namespace lockstep::detail::reference
