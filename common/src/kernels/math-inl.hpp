// Elementary functions, right within a few units in the last place for every float. Included once per Highway target,
// hence the toggling guard.
#if defined(LOCKSTEP_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_MATH_INL
#undef LOCKSTEP_KERNELS_MATH_INL
#else
#define LOCKSTEP_KERNELS_MATH_INL
#endif

#include <cstdint>
#include <limits>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE::math {

using WordTag = hn::RebindToUnsigned<FloatTag>;
using Words = hn::Vec<WordTag>;
inline constexpr WordTag word_tag;
inline constexpr hn::RebindToSigned<FloatTag> integer_tag;

inline constexpr float infinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts, of which the first has so few bits that its product with any exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;

HWY_INLINE Words word(std::uint32_t value) { return hn::Set(word_tag, value); }
HWY_INLINE Words bits_of(Floats x) { return hn::BitCast(word_tag, x); }
HWY_INLINE Floats from_bits(Words bits) { return hn::BitCast(float_tag, bits); }

/// These keep a NaN, which Highway's Min and Max do on some targets only.
HWY_INLINE Floats at_most(Floats x, float limit) { return hn::IfThenElse(x > splat(limit), splat(limit), x); }
HWY_INLINE Floats at_least(Floats x, float limit) { return hn::IfThenElse(x < splat(limit), splat(limit), x); }
HWY_INLINE Floats maximum(Floats a, Floats b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }
HWY_INLINE Floats minimum(Floats a, Floats b) { return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b); }

/// The coefficients start with the constant term.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return mul_add(polynomial(x, rest...), x, splat(first));
  }
}

/// Without fused operations. Random draws use it, so it fixes which numbers a seed gives.
template <class... Rest>
HWY_INLINE Floats unfused_polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return unfused_polynomial(x, rest...) * x + splat(first);
  }
}

/// e^x as 2^n (1 + fraction), for |x| up to 170.
struct Exponential {
  Words n;
  Floats fraction;

  /// Only where it is a normal float.
  HWY_INLINE Floats power_of_two() const { return from_bits(hn::ShiftLeft<23>(n + word(127))); }
  /// factor * e^x. Scaling comes last and in two steps, so only the result itself can overflow or underflow.
  HWY_INLINE Floats times(Floats factor) const {
    const Words biased = n + word(2 * 127);
    const Words half = hn::ShiftRight<1>(biased);
    return mul_add(fraction, factor, factor) * from_bits(hn::ShiftLeft<23>(half)) *
           from_bits(hn::ShiftLeft<23>(biased - half));
  }
};

/// `x` is `high + low` rounded; the parts hold the bits that it lacks.
HWY_INLINE Exponential exponential(Floats x, Floats high, Floats low) {
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
  const Floats rounder = splat(12582912.0F);
  const Floats shifted = mul_add(x, splat(1.44269504F), rounder);
  const Floats n = shifted - rounder;
  const Floats r = neg_mul_add(n, splat(ln2_high), high) + neg_mul_add(n, splat(ln2_low), low);
  const Floats series = polynomial(r, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  return {bits_of(shifted) - bits_of(rounder), mul_add(r * r, series, r)};
}

HWY_INLINE Exponential exponential(Floats x) { return exponential(x, x, splat(0)); }

HWY_INLINE Floats exp(Floats x) {
  // Masked logits are common, and some CPUs are slow to underflow.
  const auto vanishes = x < splat(-104);
  return hn::IfThenZeroElse(vanishes, exponential(hn::IfThenZeroElse(vanishes, at_most(x, 89))).times(splat(1)));
}

/// e^x for x up to 0. It gives 0 for what would be denormal, which is slow to compute with.
HWY_INLINE Floats decay(Floats x) {
  const auto vanishes = x < splat(-87);
  const Exponential parts = exponential(hn::IfThenZeroElse(vanishes, x));
  return hn::IfThenZeroElse(vanishes, mul_add(parts.power_of_two(), parts.fraction, parts.power_of_two()));
}

/// For |x| up to 80.
HWY_INLINE Floats moderate_expm1(Floats x) {
  const Exponential parts = exponential(x);
  const Floats scale = parts.power_of_two();
  return mul_add(scale, parts.fraction, scale - splat(1));
}

HWY_INLINE Floats expm1(Floats x) {
  const Floats result = hn::CopySign(moderate_expm1(at_least(at_most(x, 80), -80)), x);
  const auto large = x > splat(80);
  return hn::AllFalse(float_tag, large) ? result : hn::IfThenElse(large, exp(x), result);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = at_most(hn::Abs(x), 10);
  const Floats grown = moderate_expm1(size + size);
  return hn::CopySign(grown / (grown + splat(2)), x);
}

/// log(x / 2^shift) for a positive, normal x.
HWY_INLINE Floats log_of_normal(Floats x, Floats shift) {
  // x = 2^n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2), and log(1 + f) = 2 atanh(s).
  const Words root_half = word(0x3F3504F3);
  const Words moved = bits_of(x) - root_half;
  const Floats n = hn::ConvertTo(float_tag, hn::ShiftRight<23>(hn::BitCast(integer_tag, moved))) - shift;
  const Floats f = from_bits(hn::And(moved, word(0x007FFFFF)) + root_half) - splat(1);
  const Floats s = f / (f + splat(2));
  const Floats rest = s * s * unfused_polynomial(s * s, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  return n * splat(ln2_high) + (f - (s * (f - rest) - n * splat(ln2_low)));
}

HWY_INLINE Floats log(Floats x) {
  const auto ordinary = hn::And(x >= splat(std::numeric_limits<float>::min()), x < splat(infinity));
  if (HWY_LIKELY(hn::AllTrue(float_tag, ordinary))) return log_of_normal(x, splat(0));
  Floats result =
      log_of_normal(hn::IfThenElse(ordinary, x, x * splat(0x1p24F)), hn::IfThenZeroElse(ordinary, splat(24)));
  result = hn::IfThenElse(x < splat(infinity), result, x);
  result = hn::IfThenElse(x == splat(0), splat(-infinity), result);
  return hn::IfThenElse(x < splat(0), splat(std::numeric_limits<float>::quiet_NaN()), result);
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = x + splat(1);
  const Floats lost = (x - (sum - splat(1))) / sum;
  return hn::CopySign(log(sum) + hn::IfThenElseZero(lost == lost, lost), x);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (small + splat(1));
}

HWY_INLINE Floats softplus(Floats x) { return at_least(x, 0) + log1p(exp(hn::Neg(hn::Abs(x)))); }

HWY_INLINE Floats silu(Floats x) {
  const Floats negative = at_least(hn::Neg(hn::Abs(x)), -120);
  const Exponential small = exponential(negative);
  const Floats numerator = hn::IfThenElse(x < splat(0), small.times(negative), x);
  return numerator / (small.times(splat(1)) + splat(1));
}

HWY_INLINE Floats silu_slope(Floats x) {
  const Floats size = at_most(hn::Abs(x), 120);
  const Exponential small = exponential(hn::Neg(size));
  const Floats inverse = splat(1) / (small.times(splat(1)) + splat(1));
  const Floats below = small.times(inverse * neg_mul_add(size, inverse, splat(1)));
  return hn::IfThenElse(x < splat(0), below, splat(1) - below);
}

/// e^(scale x^2) for a `scale` that is a power of two. The square is kept exact: its rounding would be magnified.
HWY_INLINE Exponential gaussian(Floats x, float scale) {
  const Floats head = from_bits(hn::And(bits_of(x), word(0xFFFFF000)));
  const Floats high = head * head * splat(scale);
  const Floats low = (x - head) * (x + head) * splat(scale);
  return exponential(high + low, high, low);
}

/// The normal distribution's mass above x, times e^(x^2 / 2). A least-squares fit on [0, 15], right to 1.2e-8.
HWY_INLINE Floats scaled_tail(Floats x) {
  const Floats t = splat(1) / mul_add(x, splat(0.25F), splat(1));
  return t * polynomial(t, 0.09974406F, 0.09956485F, 0.0949325F, 0.0746507F, 0.07916345F, 0.026388194F, 0.012289442F,
                        0.063564785F, -0.06778508F, 0.01748711F);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), 4);
  const Floats series = polynomial(size * size, 0.128379167F, -0.376126389F, 0.112837917F, -0.0268661706F,
                                   0.00522397763F, -0.000854832702F, 0.000120553330F, -0.0000149256504F);
  const Floats far = splat(1) - gaussian(size, -1).times(splat(2) * scaled_tail(size * splat(1.41421356F)));
  return hn::CopySign(hn::IfThenElse(size < splat(0.7F), mul_add(size, series, size), far), x);
}

HWY_INLINE Floats gelu(Floats x) {
  const Floats size = at_most(hn::Abs(x), 15);
  const Floats lost = gaussian(size, -0.5F).times(size * scaled_tail(size));
  return hn::CopySign(hn::IfThenElse(x < splat(0), lost, x - lost), x);
}

HWY_INLINE Floats gelu_slope(Floats x) {
  const Floats size = at_most(hn::Abs(x), 15);
  const Floats below = gaussian(size, -0.5F).times(neg_mul_add(size, splat(0.398942280F), scaled_tail(size)));
  return hn::IfThenElse(x < splat(0), below, splat(1) - below);
}

/// What a softmax subtracts from a row: its largest value, or 0 if all are minus infinity. It may miss a NaN, which
/// reaches the sum all the same.
HWY_INLINE float softmax_shift(const float* x, std::int64_t count) {
  Floats largest = splat(-infinity);
  for_each_vector(count, [&](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    largest = hn::Max(largest, access.keep(access.load(x + index), largest));
  });
  const float found = hn::GetLane(hn::MaxOfLanes(float_tag, largest));
  return found == -infinity ? 0 : found + 0.0F;
}

/// The sum of exponentials, as it divides them. It is 0 only where all of them are, which then stay 0.
HWY_INLINE float softmax_divisor(float sum) { return sum == 0 ? 1 : sum; }

HWY_INLINE float log(float x) { return hn::GetLane(log(splat(x))); }

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
