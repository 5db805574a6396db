#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <span>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/named.hpp"
#include "trace/key.hpp"

namespace lockstep::parity {

using Values = std::map<Key, Tensor>;

/// The relative distance between neighbouring f32 values, at its largest.
inline constexpr double ulp = 0x1p-23;

Values shared_state(const Values& values);
/// The tensors of one group.
Values only(const Values& values, Group group);
/// Null for an unknown key.
const Tensor* find(const Values& values, const Key& key);

/// Converts floats, and leaves other tensors as they are.
Tensor in_dtype(const Tensor& tensor, DType dtype);
/// The same shape and values; floats of two dtypes are compared in f32.
bool same_values(const Tensor& left, const Tensor& right);

/// Calls `visit` with the elements of a tensor: floats or doubles in place, and anything else as doubles.
template <class Visit>
auto visit_elements(const Tensor& tensor, const Visit& visit) {
  if (tensor.dtype() == DType::f32) return visit(tensor.values<float>());
  if (tensor.dtype() == DType::f64) return visit(tensor.values<double>());
  const std::vector<double> converted = tensor.to_vector();
  return visit(std::span<const double>(converted));
}

/// A tensor of floats. `change` takes an element and its index.
template <class Change>
Tensor mapped(const Tensor& tensor, DType dtype, const Change& change) {
  const auto write = [&](auto* target) {
    visit_elements(tensor, [&](auto values) {
      for (std::size_t index = 0; index < values.size(); ++index) target[index] = change(values[index], index);
    });
  };
  return detail::fill_tensor({dtype, tensor.shape()}, [&](std::span<std::byte> bytes) {
    dtype == DType::f32 ? write(reinterpret_cast<float*>(bytes.data()))
                        : write(reinterpret_cast<double*>(bytes.data()));
  });
}

/// Not finite if any element is not.
double largest_magnitude(const Tensor& tensor);
double root_mean_square(const Tensor& tensor);
double mean_of(const Tensor& tensor);

/// Of the differences between the elements of two tensors of one shape.
struct Distance {
  double rms = 0;
  double largest = 0;
};

Distance distance(const Tensor& left, const Tensor& right);

/// A small tensor as it is. A large one is folded, with random signs, into a short vector that has nearly the same root
/// mean square, and nearly the same distance from the sketch of any other tensor of its shape.
Tensor sketch(const Tensor& tensor);

/// Uniform on [-1, 1), and cheap enough to draw once per element of every tensor.
class CheapRandom {
 public:
  explicit CheapRandom(std::uint64_t seed) : state_(seed * 0x9e3779b97f4a7c15 + 1) {}

  float next() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return static_cast<float>(static_cast<std::int32_t>(state_ >> 32)) * 0x1p-31F;
  }

 private:
  std::uint64_t state_;
};

/// Whole numbers are exact in any implementation, so nothing disturbs them.
template <class Real>
bool is_whole(Real value) {
  return !(std::abs(value) < Real{0x1p23}) || static_cast<Real>(static_cast<std::int32_t>(value)) == value;
}

/// The floats, each moved by up to `relative` of itself, in `dtype`.
Tensor jittered(const Tensor& tensor, double relative, std::uint64_t seed, DType dtype);

}  // namespace lockstep::parity
