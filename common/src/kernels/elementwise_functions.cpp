#include "kernels/elementwise_functions.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/elementary.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise_functions.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/relu-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

// Highway's emulated targets get the sign of a rounded zero wrong, and clamp doubles that they narrow.
constexpr bool emulated = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;

HWY_INLINE Floats truth(hn::Mask<FloatTag> mask) { return hn::IfThenElseZero(mask, splat(1)); }

template <Function function>
HWY_INLINE Floats formula(Floats a, Floats b, Floats c, float p) {
  using enum Function;
  const Floats zero = splat(0);
  const Floats one = splat(1);
  if constexpr (function == copy) return a;
  if constexpr (function == negate) return hn::Neg(a);
  if constexpr (function == abs) return hn::Abs(a);
  if constexpr (function == sign) return hn::IfThenElse(a == a, truth(a > zero) - truth(a < zero), a);
  if constexpr (function == floor) return hn::Floor(a);
  if constexpr (function == ceil) return hn::Ceil(a);
  if constexpr (function == round) return hn::Round(a);
  if constexpr (function == square) return a * a;
  if constexpr (function == sqrt) return hn::Sqrt(a);
  if constexpr (function == rsqrt) return one / hn::Sqrt(a);
  if constexpr (function == exp) return math::exp(a);
  if constexpr (function == expm1) return math::expm1(a);
  if constexpr (function == log) return math::log(a);
  if constexpr (function == log1p) return math::log1p(a);
  if constexpr (function == tanh) return math::tanh(a);
  if constexpr (function == erf) return math::erf(a);
  if constexpr (function == sigmoid) return math::sigmoid(a);
  if constexpr (function == softplus) return math::softplus(a);
  if constexpr (function == gelu) return math::gelu(a);
  if constexpr (function == silu) return math::silu(a);
  if constexpr (function == elu) return hn::IfThenElse(a > zero, a, splat(p) * math::expm1(a));
  if constexpr (function == relu) return HWY_NAMESPACE::relu(float_tag, a, p);
  if constexpr (function == is_finite) return truth(hn::IsFinite(a));
  if constexpr (function == flush_denormals) return without_denormals(a);
  if constexpr (function == logical_not) return truth(a == zero);
  if constexpr (function == add) return a + b;
  if constexpr (function == subtract) return a - b;
  if constexpr (function == multiply) return a * b;
  if constexpr (function == divide) return a / b;
  if constexpr (function == maximum) return math::maximum(a, b);
  if constexpr (function == minimum) return math::minimum(a, b);
  if constexpr (function == relu_gradient) return HWY_NAMESPACE::relu_gradient(float_tag, a, b, p);
  if constexpr (function == tanh_gradient) return a * neg_mul_add(b, b, one);
  if constexpr (function == sigmoid_gradient) return a * b * (one - b);
  if constexpr (function == gelu_gradient) return a * math::gelu_slope(b);
  if constexpr (function == silu_gradient) return a * math::silu_slope(b);
  if constexpr (function == equal) return truth(a == b);
  if constexpr (function == not_equal) return truth(hn::Not(a == b));
  if constexpr (function == less) return truth(a < b);
  if constexpr (function == less_equal) return truth(a <= b);
  if constexpr (function == logical_and) return hn::IfThenZeroElse(hn::Or(a == zero, b == zero), one);
  if constexpr (function == logical_or) return hn::IfThenZeroElse(hn::And(a == zero, b == zero), one);
  if constexpr (function == where) return hn::IfThenElse(a == zero, c, b);
}

/// What only chooses among its operands keeps their bits, as a copy does.
template <Function function>
HWY_INLINE Floats evaluate(Floats a, Floats b, Floats c, float p) {
  const Floats value = formula<function>(a, b, c, p);
  return function == Function::copy || function == Function::where ? value : canonical(value);
}

template <Floats (*function)(Floats, Floats, Floats, float)>
void by_vectors(const TileSource& first, const TileSource& second, const TileSource& third, double parameter, float* to,
                std::int64_t count) {
  for_each_vector(count, [a = first, b = second, c = third, p = static_cast<float>(parameter), to](
                             std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    access.store(function(access.load(a.data + (index & a.mask)), access.load(b.data + (index & b.mask)),
                          access.load(c.data + (index & c.mask)), p),
                 to + index);
  });
}

template <Function function>
float evaluate_alone(float a, float b, double p) {
  if constexpr (function == Function::floor) return std::floor(a);
  if constexpr (function == Function::ceil) return std::ceil(a);
  if constexpr (function == Function::round) return std::nearbyint(a);
  if constexpr (function == Function::sin) return elementary::sin(a);
  if constexpr (function == Function::cos) return elementary::cos(a);
  if constexpr (function == Function::power) return elementary::pow(a, p);
  if constexpr (function == Function::pow) return elementary::pow(a, b);
}

template <Function function>
void by_elements(const TileSource& a, const TileSource& b, const TileSource& /*c*/, double parameter, float* to,
                 std::int64_t count) {
  for (std::int64_t index = 0; index < count; ++index) {
    to[index] = canonical_float(evaluate_alone<function>(a.data[index & a.mask], b.data[index & b.mask], parameter));
  }
}

/// a^p for a whole or half p. In double, products neither lose bits that matter nor leave the range too early.
HWY_INLINE Floats small_power(Floats a, Floats /*b*/, Floats /*c*/, float p) {
  constexpr hn::ScalableTag<double> wide;
  constexpr hn::Rebind<float, decltype(wide)> narrow;
  const int halves = std::abs(static_cast<int>(2 * p));
  // Unlike a square root, a fractional power ignores the sign of a zero or an infinity.
  if (halves % 2 == 1) a = hn::IfThenElse(hn::Or(a == splat(0), hn::IsInf(a)), hn::Abs(a), a);
  HWY_ALIGN float staged[lanes];
  hn::Store(a, float_tag, staged);
  for (std::size_t lane = 0; lane < lanes; lane += hn::Lanes(wide)) {
    auto base = hn::PromoteTo(wide, hn::Load(narrow, staged + lane));
    auto result = halves % 2 == 1 ? hn::Sqrt(base) : hn::Set(wide, 1);
    for (int rest = halves / 2; rest > 0; rest /= 2, base = base * base) {
      if (rest % 2 == 1) result = result * base;
    }
    if (p < 0) result = hn::Set(wide, 1) / result;
    if constexpr (emulated) {
      double results[hn::MaxLanes(wide)];
      hn::StoreU(result, wide, results);
      std::ranges::transform(results, staged + lane, canonical_float);
    } else {
      hn::Store(hn::DemoteTo(narrow, result), narrow, staged + lane);
    }
  }
  return canonical(hn::Load(float_tag, staged));
}

HWY_INLINE Floats cube(Floats a, Floats /*b*/, Floats /*c*/, float /*p*/) { return canonical(a * a * a); }

constexpr int cheap = 1;
constexpr int dividing = 2;
constexpr int transcendental = 6;
constexpr int one_by_one = 64;

template <Function function>
constexpr TileRoutine vectorised(int cost = cheap) {
  return {by_vectors<evaluate<function>>, cost};
}

template <Function function>
constexpr TileRoutine elementwise_loop() {
  return {by_elements<function>, one_by_one};
}

template <Function function>
constexpr TileRoutine rounding() {
  return emulated ? elementwise_loop<function>() : vectorised<function>();
}

TileRoutine power_routine(double exponent) {
  if (exponent == 1) return vectorised<Function::copy>();
  if (exponent == 2) return vectorised<Function::square>();
  if (exponent == 3) return {by_vectors<cube>, cheap};
  const bool small = std::abs(exponent) <= 64 && 2 * exponent == std::floor(2 * exponent);
  return small ? TileRoutine{by_vectors<small_power>, transcendental} : elementwise_loop<Function::power>();
}

}  // namespace

TileRoutine choose_routine(Function function, double parameter) {
  using enum Function;
  switch (function) {
    case copy: return vectorised<copy>();
    case negate: return vectorised<negate>();
    case abs: return vectorised<abs>();
    case sign: return vectorised<sign>();
    case floor: return rounding<floor>();
    case ceil: return rounding<ceil>();
    case round: return rounding<round>();
    case square: return vectorised<square>();
    case sqrt: return vectorised<sqrt>(dividing);
    case rsqrt: return vectorised<rsqrt>(dividing);
    case exp: return vectorised<exp>(transcendental);
    case expm1: return vectorised<expm1>(transcendental);
    case log: return vectorised<log>(transcendental);
    case log1p: return vectorised<log1p>(transcendental);
    case sin: return elementwise_loop<sin>();
    case cos: return elementwise_loop<cos>();
    case tanh: return vectorised<tanh>(transcendental);
    case erf: return vectorised<erf>(2 * transcendental);
    case sigmoid: return vectorised<sigmoid>(transcendental);
    case softplus: return vectorised<softplus>(2 * transcendental);
    case gelu: return vectorised<gelu>(2 * transcendental);
    case silu: return vectorised<silu>(transcendental);
    case elu: return vectorised<elu>(transcendental);
    case relu: return vectorised<relu>();
    case power: return power_routine(parameter);
    case is_finite: return vectorised<is_finite>();
    case flush_denormals: return vectorised<flush_denormals>();
    case logical_not: return vectorised<logical_not>();
    case add: return vectorised<add>();
    case subtract: return vectorised<subtract>();
    case multiply: return vectorised<multiply>();
    case divide: return vectorised<divide>(dividing);
    case maximum: return vectorised<maximum>();
    case minimum: return vectorised<minimum>();
    case pow: return elementwise_loop<pow>();
    case relu_gradient: return vectorised<relu_gradient>();
    case tanh_gradient: return vectorised<tanh_gradient>();
    case sigmoid_gradient: return vectorised<sigmoid_gradient>();
    case gelu_gradient: return vectorised<gelu_gradient>(2 * transcendental);
    case silu_gradient: return vectorised<silu_gradient>(transcendental);
    case equal: return vectorised<equal>();
    case not_equal: return vectorised<not_equal>();
    case less: return vectorised<less>();
    case less_equal: return vectorised<less_equal>();
    case logical_and: return vectorised<logical_and>();
    case logical_or: return vectorised<logical_or>();
    case where: return vectorised<where>();
  }
  __builtin_unreachable();
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(choose_routine);

TileRoutine tile_routine(Function function, double parameter) {
  return LOCKSTEP_BEST(choose_routine)(function, parameter);
}

}  // namespace lockstep::detail::kernels
#endif
