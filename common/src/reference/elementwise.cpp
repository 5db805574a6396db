#include "kernels/elementwise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>
#include <type_traits>
#include <utility>

#include "core/parallel.hpp"
#include "lockstep/error.hpp"
#include "reference/cursor.hpp"

namespace lockstep::detail::reference {
namespace {

using Integer = std::int64_t;

/// The operands of one element, and the parameter.
template <class Number>
struct Arguments {
  Number a;
  Number b;
  Number c;
  double p;
};

double logistic(double x) { return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x)); }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double normal_density(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }

/// For a weight that vanishes faster than x grows, or is zero by choice: an infinite x then gives 0, not NaN.
double weighted(double x, double weight) { return weight == 0 ? 0 : x * weight; }

[[gnu::always_inline]] inline double evaluate(Function function, const Arguments<double>& arguments) {
  const auto [a, b, c, p] = arguments;
  switch (function) {
    case Function::copy: return a;
    case Function::negate: return -a;
    case Function::abs: return std::abs(a);
    case Function::sign: return std::isnan(a) ? a : (a > 0) - (a < 0);
    case Function::floor: return std::floor(a);
    case Function::ceil: return std::ceil(a);
    case Function::round: return std::nearbyint(a);
    case Function::square: return a * a;
    case Function::sqrt: return std::sqrt(a);
    case Function::rsqrt: return 1 / std::sqrt(a);
    case Function::exp: return std::exp(a);
    case Function::expm1: return std::expm1(a);
    case Function::log: return std::log(a);
    case Function::log1p: return std::log1p(a);
    case Function::sin: return std::sin(a);
    case Function::cos: return std::cos(a);
    case Function::tanh: return std::tanh(a);
    case Function::erf: return std::erf(a);
    case Function::sigmoid: return logistic(a);
    case Function::softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case Function::gelu: return std::copysign(weighted(a, normal_cdf(a)), a);
    case Function::silu: return std::copysign(weighted(a, logistic(a)), a);
    case Function::elu: return a > 0 ? a : p * std::expm1(a);
    case Function::relu: return a <= 0 ? weighted(a, p) : a;
    case Function::power: return std::pow(a, p);
    case Function::is_finite: return std::isfinite(a);
    case Function::flush_denormals: return std::abs(a) < std::numeric_limits<double>::min() ? 0 : a;
    case Function::logical_not: return a == 0;
    case Function::add: return a + b;
    case Function::subtract: return a - b;
    case Function::multiply: return a * b;
    case Function::divide: return a / b;
    case Function::maximum: return std::isnan(a) || a > b ? a : b;
    case Function::minimum: return std::isnan(a) || a < b ? a : b;
    case Function::pow: return std::pow(a, b);
    case Function::relu_gradient: return b > 0 ? a : weighted(a, p);
    case Function::tanh_gradient: return a * (1 - b * b);
    case Function::sigmoid_gradient: return a * b * (1 - b);
    case Function::gelu_gradient: return a * (normal_cdf(b) + weighted(b, normal_density(b)));
    case Function::silu_gradient: return a * (logistic(b) + weighted(b, logistic(b) * logistic(-b)));
    case Function::equal: return a == b;
    case Function::not_equal: return a != b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::logical_and: return a != 0 && b != 0;
    case Function::logical_or: return a != 0 || b != 0;
    case Function::where: return a != 0 ? b : c;
  }
  __builtin_unreachable();
}

/// Integers wrap around, which only unsigned arithmetic may do.
std::uint64_t wrapping(Integer value) { return static_cast<std::uint64_t>(value); }
Integer negated(Integer value) { return static_cast<Integer>(0 - wrapping(value)); }

[[noreturn]] void refuse_integers() { throw Error("the function needs floating-point values, not integers"); }

Integer floor_divide(Integer a, Integer b) {
  if (b == 0) throw Error("integer division of " + std::to_string(a) + " by 0");
  if (b == -1) return negated(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

[[gnu::always_inline]] inline Integer evaluate(Function function, const Arguments<Integer>& arguments) {
  const auto [a, b, c, p] = arguments;
  switch (function) {
    case Function::copy:
    case Function::floor:
    case Function::ceil:
    case Function::round: return a;
    case Function::negate: return negated(a);
    case Function::abs: return a < 0 ? negated(a) : a;
    case Function::sign: return (a > 0) - (a < 0);
    case Function::square: return static_cast<Integer>(wrapping(a) * wrapping(a));
    case Function::is_finite: return 1;
    case Function::logical_not: return a == 0;
    case Function::add: return static_cast<Integer>(wrapping(a) + wrapping(b));
    case Function::subtract: return static_cast<Integer>(wrapping(a) - wrapping(b));
    case Function::multiply: return static_cast<Integer>(wrapping(a) * wrapping(b));
    case Function::divide: return floor_divide(a, b);
    case Function::maximum: return std::max(a, b);
    case Function::minimum: return std::min(a, b);
    case Function::equal: return a == b;
    case Function::not_equal: return a != b;
    case Function::less: return a < b;
    case Function::less_equal: return a <= b;
    case Function::logical_and: return a != 0 && b != 0;
    case Function::logical_or: return a != 0 || b != 0;
    case Function::where: return a != 0 ? b : c;
    default: refuse_integers();
  }
}

/// A float becomes an integer by dropping its fraction. One that is too large saturates, and NaN becomes 0.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, Integer> && std::is_floating_point_v<From>) {
    if (std::isnan(value)) return 0;
    if (value >= 0x1p63) return std::numeric_limits<Integer>::max();
    if (value <= -0x1p63) return std::numeric_limits<Integer>::min();
  }
  return static_cast<To>(value);
}

struct Call {
  Function function;
  double parameter;
  std::vector<Type> inputs;
  Type output;
};

// Elements are converted a batch at a time, so that dtypes are looked at once per batch.
constexpr std::int64_t batch_size = 1024;

template <class Number>
using Batch = std::array<Number, batch_size>;

template <class Number>
constexpr DType own_dtype = std::is_same_v<Number, double> ? DType::f64 : DType::i64;

template <class To, class From>
To* convert_all(const From* from, std::int64_t count, To* to) {
#pragma omp simd
  for (std::int64_t index = 0; index < count; ++index) to[index] = convert<To>(from[index]);
  return to + count;
}

/// The elements where they lie if they can be used so, and else in `batch`.
template <class Number>
const Number* read(const Type& type, const void* data, const Shape& shape, std::int64_t begin, std::int64_t count,
                   Batch<Number>& batch) {
  if (type.dtype == own_dtype<Number> && type.shape == shape) return static_cast<const Number*>(data) + begin;
  with_element(type.dtype, [&]<class Element>(Element) {
    const auto* elements = static_cast<const Element*>(data);
    if (type.shape == shape) {
      convert_all(elements + begin, count, batch.data());
    } else {
      Cursor cursor(broadcast_view(type.shape, shape), begin);
      Number* to = batch.data();
      cursor.for_each_run(count, [&](std::int64_t offset, std::int64_t stride, std::int64_t length) {
        to = stride == 0 ? std::fill_n(to, length, convert<Number>(elements[offset]))
                         : convert_all(elements + offset, length, to);
      });
    }
  });
  return batch.data();
}

/// Each function has a loop of its own, which the compiler vectorises if it can. `results` may be an operand.
template <class Number, Function function>
void evaluate_batch(std::array<const Number*, 3> operands, double parameter, std::int64_t count, Number* results) {
  const auto result_at = [&](std::int64_t index) __attribute__((always_inline)) {
    return evaluate(function, Arguments<Number>{operands[0][index], operands[1][index], operands[2][index], parameter});
  };
  if constexpr (std::is_floating_point_v<Number>) {
#pragma omp simd
    for (std::int64_t index = 0; index < count; ++index) results[index] = result_at(index);
  } else {
    // An integer function can throw, which ends the program in a `simd` loop.
    for (std::int64_t index = 0; index < count; ++index) results[index] = result_at(index);
  }
}

template <class Number, std::size_t... functions>
constexpr auto batch_routines(std::index_sequence<functions...> /*all*/) {
  return std::array{&evaluate_batch<Number, static_cast<Function>(functions)>...};
}

template <class Number>
void run_range(const Call& call, const Operands& operands, std::int64_t begin, std::int64_t end) {
  static constexpr auto routines =
      batch_routines<Number>(std::make_index_sequence<static_cast<std::size_t>(Function::where) + 1>());
  std::array<Batch<Number>, 3> batches;
  Batch<Number> results;
  for (; begin < end; begin += batch_size) {
    const std::int64_t count = std::min(batch_size, end - begin);
    std::array<const Number*, 3> sources{};
    for (std::size_t input = 0; input < sources.size(); ++input) {
      sources[input] = input < call.inputs.size() ? read(call.inputs[input], operands.inputs[input], call.output.shape,
                                                         begin, count, batches[input])
                                                  : sources[0];
    }
    const bool direct = call.output.dtype == own_dtype<Number>;
    routines[static_cast<std::size_t>(call.function)](sources, call.parameter, count,
                                                      direct ? operands.output<Number>(0) + begin : results.data());
    if (direct) continue;
    with_element(call.output.dtype, [&]<class Element>(Element) {
      convert_all(results.data(), count, operands.output<Element>(0) + begin);
    });
  }
}

}  // namespace

Kernel elementwise(Function function, double parameter, const std::vector<Type>& inputs, const Type& output) {
  const Call call{function, parameter, inputs, output};
  const std::int64_t count = output.shape.count();
  const auto floating = [](const Type& type) { return is_floating(type.dtype); };
  Kernel kernel{.flops = static_cast<double>(count)};
  const bool integers = !floating(output) && std::ranges::none_of(inputs, floating);
  // A function without an integer form is refused now, rather than when it runs.
  if (integers) evaluate(function, Arguments<Integer>{1, 1, 1, parameter});
  // A division of integers can throw, which a task must not.
  const int workers = integers && function == Function::divide ? 1 : workers_for(count, 1 << 13);
  kernel.run = [call, count, workers,
                run = integers ? run_range<Integer> : run_range<double>](const Operands& operands) {
    parallel_ranges(workers, count,
                    [&](std::int64_t begin, std::int64_t end, int /*worker*/) { run(call, operands, begin, end); });
  };
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input] == output) kernel.overwrites.push_back({0, input});
  }
  return kernel;
}

}  // namespace lockstep::detail::reference
