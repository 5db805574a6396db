#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/normalization.hpp"
#include "kernels/reduction.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

/// Each phase runs over a group of rows before the next begins, so that short rows hide each other's latency.
constexpr std::int64_t group_rows = 8;
/// The rows that share one partial sum of the parameters' gradients.
constexpr std::int64_t chunk_rows = 4 * group_rows;

/// The mean is kept as a first estimate and the rest, which holds more bits than one float.
struct RowStatistics {
  float origin;
  float shift;
  float inverse_deviation;

  HWY_INLINE Floats centered(Floats x) const { return x - splat(origin) - splat(shift); }
  HWY_INLINE Floats normalized(Floats x) const { return centered(x) * splat(inverse_deviation); }
};

using GroupStatistics = std::array<RowStatistics, group_rows>;

void measure_group(const NormalizationShape& shape, const float* group, std::int64_t rows,
                   GroupStatistics& statistics) {
  const std::int64_t channels = shape.channels;
  const float share = 1 / static_cast<float>(channels);
  const auto mean_from = [&](std::int64_t row, float origin) LOCKSTEP_LAMBDA {
    return share * sum_over_vectors(channels, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
             return access.load(group + row * channels + index) - splat(origin);
           });
  };
  // Measuring from the first value makes a constant row exact. It may be an outlier, so it serves the estimate only.
  for (std::int64_t row = 0; row < rows; ++row) {
    statistics[row].origin = group[row * channels] + mean_from(row, group[row * channels]);
  }
  for (std::int64_t row = 0; row < rows; ++row) statistics[row].shift = mean_from(row, statistics[row].origin);
  for (std::int64_t row = 0; row < rows; ++row) {
    const float squares = sum_over_vectors(channels, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      const Floats centered = statistics[row].centered(access.load(group + row * channels + index));
      return centered * centered;
    });
    // Squares that overflow would give a row of zeros, which nothing would notice.
    statistics[row].inverse_deviation =
        std::isinf(squares) ? NAN : 1 / std::sqrt(squares * share + static_cast<float>(shape.epsilon));
  }
}

void gradient_of_group(const NormalizationShape& shape, const Operands& operands, std::int64_t first, std::int64_t rows,
                       float* dgamma, float* dbeta) {
  const std::int64_t channels = shape.channels;
  const float* dy = operands.input(0) + first * channels;
  const float* x = operands.input(1) + first * channels;
  const float* gamma = operands.input(2);
  float* dx = operands.output(0) + first * channels;
  GroupStatistics statistics;
  measure_group(shape, x, rows, statistics);

  const float share = 1 / static_cast<float>(channels);
  std::array<float, group_rows> offsets;
  std::array<float, group_rows> slopes;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto scaled = [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
      return access.load(dy + row * channels + index) * access.load(gamma + index);
    };
    offsets[row] = share * sum_over_vectors(channels, scaled);
    slopes[row] = share * sum_over_vectors(channels, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
                    return scaled(index, access) * statistics[row].normalized(access.load(x + row * channels + index));
                  });
  }
  for_each_vector(channels, [&](std::int64_t channel, auto access) LOCKSTEP_LAMBDA {
    const Floats scale = access.load(gamma + channel);
    Floats products = access.load(dgamma + channel);
    Floats sum = access.load(dbeta + channel);
    for (std::int64_t row = 0, index = channel; row < rows; ++row, index += channels) {
      const Floats gradient = access.load(dy + index);
      const Floats normalized = statistics[row].normalized(access.load(x + index));
      products = mul_add(gradient, normalized, products);
      sum = sum + gradient;
      const Floats value = neg_mul_add(normalized, splat(slopes[row]), gradient * scale - splat(offsets[row]));
      access.store(canonical(value * splat(statistics[row].inverse_deviation)), dx + index);
    }
    access.store(products, dgamma + channel);
    access.store(sum, dbeta + channel);
  });
}

}  // namespace

void normalize_rows(const NormalizationShape& shape, const Operands& operands, std::int64_t begin, std::int64_t end) {
  const std::int64_t channels = shape.channels;
  const float* gamma = operands.input(1);
  const float* beta = operands.input(2);
  GroupStatistics statistics;
  for (; begin < end; begin += group_rows) {
    const std::int64_t rows = std::min(group_rows, end - begin);
    measure_group(shape, operands.input(0) + begin * channels, rows, statistics);
    for (std::int64_t row = 0; row < rows; ++row) {
      const float* x = operands.input(0) + (begin + row) * channels;
      float* y = operands.output(0) + (begin + row) * channels;
      for_each_vector(channels, [=, of_row = statistics[row]](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
        const Floats normalized = of_row.normalized(access.load(x + index));
        access.store(canonical(mul_add(normalized, access.load(gamma + index), access.load(beta + index))), y + index);
      });
    }
  }
}

/// `dgamma` and `dbeta` get one row for each chunk.
void gradient_of_chunks(const NormalizationShape& shape, const Operands& operands, std::int64_t begin, std::int64_t end,
                        float* dgamma, float* dbeta) {
  const std::int64_t channels = shape.channels;
  std::fill(dgamma + begin * channels, dgamma + end * channels, 0.0F);
  std::fill(dbeta + begin * channels, dbeta + end * channels, 0.0F);
  for (std::int64_t row = begin * chunk_rows; row < std::min(end * chunk_rows, shape.rows); row += group_rows) {
    const std::int64_t partial = row / chunk_rows * channels;
    gradient_of_group(shape, operands, row, std::min(group_rows, shape.rows - row), dgamma + partial, dbeta + partial);
  }
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(normalize_rows);
HWY_EXPORT(gradient_of_chunks);

Kernel layer_norm(const NormalizationShape& shape) {
  const std::int64_t count = shape.rows * shape.channels;
  const auto work = LOCKSTEP_BEST(normalize_rows);
  const auto run = [=, workers = workers_for(count, streaming_grain / 4)](const Operands& operands) {
    parallel_ranges(workers, shape.rows,
                    [&](std::int64_t begin, std::int64_t end, int /*worker*/) { work(shape, operands, begin, end); });
  };
  return {.run = run, .overwrites = {{0, 0}}, .flops = 8 * static_cast<double>(count)};
}

Kernel layer_norm_gradient(const NormalizationShape& shape) {
  const std::int64_t count = shape.rows * shape.channels;
  const std::int64_t chunks = blocks_of(shape.rows, HWY_NAMESPACE::chunk_rows);
  const std::int64_t partial_floats = whole_lines(chunks * shape.channels);
  Kernel sum = reduce(Reduction::sum, {chunks, shape.channels}, {1, shape.channels});
  Kernel kernel{.scratch_bytes = 2 * partial_floats * sizeof(float) + sum.scratch_bytes,
                .overwrites = {{0, 0}, {0, 1}},
                .flops = 16 * static_cast<double>(count)};
  const auto work = LOCKSTEP_BEST(gradient_of_chunks);
  kernel.run = [=, sum = std::move(sum.run),
                workers = workers_for(count, streaming_grain / 8)](const Operands& operands) {
    auto* dgamma = reinterpret_cast<float*>(operands.scratch);
    float* dbeta = dgamma + partial_floats;
    parallel_ranges(workers, chunks, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      work(shape, operands, begin, end, dgamma, dbeta);
    });
    const std::array<const void*, 2> partials{dgamma, dbeta};
    for (std::size_t index = 0; index < partials.size(); ++index) {
      sum({&partials[index], operands.outputs + 1 + index, reinterpret_cast<std::byte*>(dbeta + partial_floats)});
    }
  };
  return kernel;
}

}  // namespace lockstep::detail::kernels
#endif
