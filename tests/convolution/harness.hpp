#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "lockstep/detail/kernel.hpp"

namespace lockstep::detail {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

Floats normal_values(std::int64_t count, std::mt19937& random);
Doubles widen(const Floats& values);

/// Runs a kernel and its packings as an executor would. Outputs and scratch start as NaN, and touching the page after
/// any buffer is a crash. With `in_place`, the output is the input that the kernel offers to overwrite.
Floats run(const Kernel& kernel, const std::vector<Floats>& inputs, std::int64_t count, bool in_place = false);
Doubles run_f64(const Kernel& kernel, const std::vector<Floats>& inputs, std::int64_t count);

/// The largest difference, as a share of the root mean square of `expected`. Infinite if a value is not finite.
double worst_error(const Doubles& actual, const Doubles& expected);
bool same_bits(const Floats& left, const Floats& right);

/// Calls `body` with 1 to 3 threads on each instruction set that the CPU has and the library was built for.
void on_each_machine(const std::function<void()>& body);

}  // namespace lockstep::detail
