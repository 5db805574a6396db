#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "convolution/harness.hpp"
#include "lockstep/detail/kernel.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// The contents of one buffer. Equal arrays have the same bits.
struct Array {
  DType dtype = DType::f32;
  std::vector<char> bytes;

  std::int64_t count() const { return static_cast<std::int64_t>(bytes.size() / size_of(dtype)); }
  Doubles values() const;
  bool operator==(const Array& other) const;
};

using Arrays = std::vector<Array>;
using Types = std::vector<Type>;

Array array_of(DType dtype, const Doubles& values);
inline Array f32(const Doubles& values) { return array_of(DType::f32, values); }
inline Array f64(const Doubles& values) { return array_of(DType::f64, values); }
Array i64(const std::vector<std::int64_t>& values);

/// Seeded f32 values from a normal distribution.
Array noise(std::int64_t count, unsigned seed, double mean = 0, double deviation = 1);
/// The arrays with f32 turned into f64.
Arrays widened(const Arrays& arrays);
Types vectors(DType dtype, const std::vector<std::int64_t>& counts);

/// Runs a kernel with dirty outputs and scratch, and fails the test if it writes past a buffer or changes an input.
Arrays run_kernel(const Kernel& kernel, const Arrays& inputs, const Types& outputs,
                  const std::vector<Overwrite>& overwrites = {});

/// Each value must be within `tolerance * (|expected| + floor)`, and be NaN or infinite just where expected.
void expect_close(const Array& actual, const Doubles& expected, double tolerance, double floor = 1);

/// The kernel gives `expected`, with the same bits on any instruction set, thread count and overwrite. The
/// floor of the tolerance is the expected tensor's root mean square, plus `floor`.
void expect_results(const std::function<Kernel()>& prepare, const Arrays& inputs, const Arrays& expected,
                    double tolerance, double floor = 0);

/// `expect_results` with what the f64 `reference` makes of the widened inputs.
void expect_like_reference(const std::function<Kernel()>& prepare, const Kernel& reference, const Arrays& inputs,
                           const std::vector<std::int64_t>& counts, double tolerance, double floor = 0);

/// The largest error in units in the last place of f32, each counted as at least that of `floor`, and where it is.
struct WorstError {
  double units = 0;
  std::size_t index = 0;
};
WorstError error_in_last_place(const Array& actual, const Array& expected, double floor);

/// By central differences, the gradient for input `index` of the sum of `function`'s results times `weights`.
Doubles finite_differences(const std::function<Arrays(const Arrays&)>& function, Arrays inputs, std::size_t index,
                           const Arrays& weights);

}  // namespace lockstep::detail
