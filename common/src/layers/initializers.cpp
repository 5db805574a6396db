#include "lockstep/initializers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::initializers {
namespace {

using detail::text;

enum class Fan { in, average };

double fan_of(const Shape& shape, Fan fan) {
  if (shape.rank() == 0 || shape.count() == 0) return 1;
  const auto count = static_cast<double>(shape.count());
  if (shape.rank() == 1) return count;
  const double in = count / static_cast<double>(shape[shape.rank() - 1]);
  const double out = count / static_cast<double>(shape[shape.rank() - 2]);
  return fan == Fan::in ? in : (in + out) / 2;
}

Initializer scaled_uniform(double scale, Fan fan) {
  return [=](const Shape& shape, Sampler& sampler) {
    const double limit = std::sqrt(3 * scale / fan_of(shape, fan));
    return uniform(-limit, limit)(shape, sampler);
  };
}

Initializer scaled_normal(double scale, Fan fan) {
  constexpr double deviation_after_truncation = 0.87962566103423978;
  return [=](const Shape& shape, Sampler& sampler) {
    return truncated_normal(0, std::sqrt(scale / fan_of(shape, fan)) / deviation_after_truncation)(shape, sampler);
  };
}

void check_deviation(double deviation) {
  if (!(deviation >= 0)) throw Error(text("[initializer] the deviation must not be negative, but is ", deviation));
}

constexpr std::size_t rows_together = 16;

/// Takes each row of `done` in turn out of the first few `rows`. Side by side, their sums do not wait for each other.
void remove_overlaps(std::span<const double> done, std::span<double> rows, std::size_t length) {
  const std::size_t count = std::min(rows.size(), rows_together * length);
  std::vector<std::array<double, rows_together>> columns(length);
  for (std::size_t at = 0; at < count; ++at) columns[at % length][at / length] = rows[at];
  for (; !done.empty(); done = done.subspan(length)) {
    std::array<double, rows_together> overlaps{};
    for (std::size_t i = 0; i < length; ++i) {
#pragma GCC unroll 16
      for (std::size_t row = 0; row < rows_together; ++row) overlaps[row] += columns[i][row] * done[i];
    }
    for (std::size_t i = 0; i < length; ++i) {
      const double along = done[i];
#pragma GCC unroll 16
      for (std::size_t row = 0; row < rows_together; ++row) columns[i][row] -= overlaps[row] * along;
    }
  }
  for (std::size_t at = 0; at < count; ++at) rows[at] = columns[at % length][at / length];
}

/// Gram-Schmidt in plain loops, so that first values depend on neither the CPU nor the thread count.
void orthonormalize_rows(std::span<double> matrix, std::size_t length) {
  for (std::size_t start = 0; start < matrix.size(); start += length) {
    const std::size_t group = start / length / rows_together * rows_together * length;
    if (start == group) remove_overlaps(matrix.first(start), matrix.subspan(start), length);
    const std::span<double> row = matrix.subspan(start, length);
    for (std::size_t earlier = group; earlier < start; earlier += length) {
      const std::span<const double> done = matrix.subspan(earlier, length);
      const double overlap = std::inner_product(row.begin(), row.end(), done.begin(), 0.0);
      for (std::size_t i = 0; i < length; ++i) row[i] -= overlap * done[i];
    }
    const double norm = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (double& value : row) value /= norm;
  }
}

}  // namespace

Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer constant(double value) {
  return [=](const Shape& shape, Sampler& /*sampler*/) { return full(shape, value); };
}

Initializer uniform(double low, double high) {
  if (!(low <= high)) throw Error(text("[initializer] the range from ", low, " to ", high, " is empty"));
  return [=](const Shape& shape, Sampler& sampler) { return low + (high - low) * sampler.uniform(shape); };
}

Initializer normal(double mean, double deviation) {
  check_deviation(deviation);
  return [=](const Shape& shape, Sampler& sampler) { return mean + deviation * sampler.normal(shape); };
}

Initializer truncated_normal(double mean, double deviation) {
  check_deviation(deviation);
  return [=](const Shape& shape, Sampler& sampler) {
    std::vector<float> kept;
    for (std::int64_t missing = shape.count(); missing > 0; missing = shape.count() - std::ssize(kept)) {
      const Tensor drawn = sampler.normal({missing});
      std::ranges::copy_if(drawn.values<float>(), std::back_inserter(kept), [](float x) { return std::abs(x) <= 2; });
    }
    return mean + deviation * from_values(kept, shape);
  };
}

Initializer glorot_uniform() { return scaled_uniform(1, Fan::average); }
Initializer glorot_normal() { return scaled_normal(1, Fan::average); }
Initializer he_uniform() { return scaled_uniform(2, Fan::in); }
Initializer he_normal() { return scaled_normal(2, Fan::in); }
Initializer lecun_uniform() { return scaled_uniform(1, Fan::in); }
Initializer lecun_normal() { return scaled_normal(1, Fan::in); }

Initializer orthogonal(double gain) {
  return [=](const Shape& shape, Sampler& sampler) {
    if (shape.rank() < 2) detail::fail("orthogonal", text("needs two axes or more, but the shape is ", shape));
    if (shape.count() == 0) return lockstep::zeros(shape);
    const std::int64_t columns = shape[shape.rank() - 1];
    const std::int64_t rows = shape.count() / columns;
    const Shape wide{std::min(rows, columns), std::max(rows, columns)};
    std::vector<double> values = sampler.normal(wide).to_vector();
    orthonormalize_rows(values, static_cast<std::size_t>(wide[1]));
    const Tensor matrix = gain * from_values(values, wide);
    return reshape(rows > columns ? swap_axes(matrix, 0, 1) : matrix, shape);
  };
}

}  // namespace lockstep::initializers
