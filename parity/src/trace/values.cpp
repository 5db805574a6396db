#include "trace/values.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

namespace lockstep::parity {
namespace {

constexpr std::size_t sketch_size = 1 << 14;

/// Without their sign, floats are ordered as their bits are, with NaN on top. Lanes let the compiler use vectors.
template <class Real>
double largest_of(std::span<const Real> values) {
  using Bits = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  constexpr std::size_t lanes = 16;
  const auto magnitude = [](Real value) { return std::bit_cast<Bits>(value) & std::numeric_limits<Bits>::max(); };
  std::array<Bits, lanes> largest{};
  std::size_t index = 0;
  for (; index + lanes <= values.size(); index += lanes) {
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      largest[lane] = std::max(largest[lane], magnitude(values[index + lane]));
    }
  }
  for (; index < values.size(); ++index) largest[0] = std::max(largest[0], magnitude(values[index]));
  return std::bit_cast<Real>(std::ranges::max(largest));
}

double root_of_mean(double squares, std::size_t count) {
  return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count));
}

}  // namespace

Values shared_state(const Values& values) {
  Values state = values;
  std::erase_if(state, [](const auto& entry) { return !is_shared_state(entry.first); });
  return state;
}

Values only(const Values& values, Group group) {
  Values found;
  for (auto entry = values.lower_bound({group}); entry != values.end() && entry->first.group == group; ++entry)
    found.insert(found.end(), *entry);
  return found;
}

const Tensor* find(const Values& values, const Key& key) {
  const auto found = values.find(key);
  return found == values.end() ? nullptr : &found->second;
}

Tensor in_dtype(const Tensor& tensor, DType dtype) {
  if (!is_floating(tensor.dtype()) || tensor.dtype() == dtype) return tensor;
  return mapped(tensor, dtype, [](double value, std::size_t /*index*/) { return value; });
}

bool same_values(const Tensor& left, const Tensor& right) {
  if (left.dtype() == right.dtype()) return same_bits(left, right);
  return same_bits(in_dtype(left, DType::f32), in_dtype(right, DType::f32));
}

double largest_magnitude(const Tensor& tensor) {
  return visit_elements(tensor, [](auto values) { return largest_of(values); });
}

double root_mean_square(const Tensor& tensor) {
  return visit_elements(tensor, [](auto values) {
    double squares = 0;
    for (const double value : values) squares += value * value;
    return root_of_mean(squares, values.size());
  });
}

double mean_of(const Tensor& tensor) {
  return visit_elements(tensor, [](auto values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  });
}

Distance distance(const Tensor& left, const Tensor& right) {
  return visit_elements(left, [&](auto ours) {
    return visit_elements(right, [&](auto theirs) {
      double squares = 0;
      double largest = 0;
      for (std::size_t index = 0; index < ours.size(); ++index) {
        const double gap = static_cast<double>(ours[index]) - static_cast<double>(theirs[index]);
        squares += gap * gap;
        largest = std::max(largest, std::abs(gap));
      }
      return Distance{root_of_mean(squares, ours.size()), largest};
    });
  });
}

Tensor sketch(const Tensor& tensor) {
  const auto count = static_cast<std::size_t>(tensor.count());
  if (count <= 4 * sketch_size || !is_floating(tensor.dtype())) return tensor;
  CheapRandom random(1);
  std::vector<double> signs(2 * sketch_size);
  for (double& sign : signs) sign = std::copysign(std::sqrt(sketch_size / static_cast<double>(count)), random.next());
  std::vector<double> sums(sketch_size);
  visit_elements(tensor, [&](auto values) {
    for (std::size_t start = 0; start < count; start += sketch_size) {
      const double* own_signs = &signs[static_cast<std::size_t>(std::abs(random.next()) * sketch_size)];
      for (std::size_t index = 0; index < std::min(sketch_size, count - start); ++index)
        sums[index] += own_signs[index] * values[start + index];
    }
  });
  return from_values(std::span<const double>(sums), {sketch_size}, DType::f64);
}

Tensor jittered(const Tensor& tensor, double relative, std::uint64_t seed, DType dtype) {
  CheapRandom random(seed);
  return mapped(tensor, dtype, [&](double value, std::size_t /*index*/) {
    const double roll = random.next();
    return is_whole(value) ? value : value * (1 + relative * (roll + std::copysign(1.0, roll)) / 2);
  });
}

}  // namespace lockstep::parity
