#include "kernels/elementary.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace lockstep::detail::kernels::elementary {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// The coefficients start with the constant term.
template <class... Rest>
double series(double x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return series(x, rest...) * x + first;
  }
}

/// For |x| below 2^51.
double nearest_whole(double x) { return x + 0x1.8p52 - 0x1.8p52; }

/// quarters * pi / 2 + rest, where |rest| is at most pi / 4.
struct Angle {
  std::int64_t quarters;
  double rest;
};

/// For a finite x from 0 up.
Angle reduce_angle(float x) {
  if (x < 0x1p20F) {
    // The first part of pi / 2 has 33 bits, so its product is exact.
    const double quarters = nearest_whole(x * (2 * std::numbers::inv_pi));
    return {static_cast<std::int64_t>(quarters),
            x - quarters * 1.57079632673412561417 - quarters * 6.077100506506192249e-11};
  }
  // Payne and Hanek's method: of the bits of 2 / pi, only those count whose product with x lies near the point.
  static constexpr std::array<std::uint64_t, 5> two_over_pi{0, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0,
                                                            0xDB6295993C439041, 0xFE5163ABDEBBC561};
  const auto bits_from = [](unsigned first) {
    return two_over_pi[first / 64] << first % 64 | two_over_pi[first / 64 + 1] >> 1 >> (63 - first % 64);
  };
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint64_t mantissa = (bits & 0x7FFFFF) | 0x800000;
  const unsigned first = (bits >> 23) - 150 + 62;
  // In units of 2^-62 quarters; whole turns overflow.
  const std::uint64_t turn = mantissa * bits_from(first) + (mantissa * (bits_from(first + 64) >> 32) >> 32);
  const std::uint64_t quarters = (turn + (std::uint64_t{1} << 61)) >> 62;
  const auto rest = static_cast<std::int64_t>(turn - (quarters << 62));
  return {static_cast<std::int64_t>(quarters), static_cast<double>(rest) * (std::numbers::pi * 0x1p-63)};
}

float sine_of(Angle angle) {
  const double square = angle.rest * angle.rest;
  const double value =
      angle.quarters % 2 == 0
          ? angle.rest * series(square, 1, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800)
          : series(square, 1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800, 1.0 / 479001600);
  return static_cast<float>(angle.quarters % 4 < 2 ? value : -value);
}

/// For results that a float can hold, or just cannot.
double bounded_exp(double x) {
  x = std::clamp(x, -120.0, 100.0);
  const double n = nearest_whole(x * std::numbers::log2e);
  const double fraction = series(x - n * std::numbers::ln2, 1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720,
                                 1.0 / 5040, 1.0 / 40320, 1.0 / 362880, 1.0 / 3628800);
  return fraction * std::bit_cast<double>((static_cast<std::int64_t>(n) + 1023) << 52);
}

}  // namespace

float sin(float x) {
  if (!std::isfinite(x)) return not_a_number;
  const float value = sine_of(reduce_angle(std::abs(x)));
  return std::signbit(x) ? -value : value;
}

float cos(float x) {
  if (!std::isfinite(x)) return not_a_number;
  const Angle angle = reduce_angle(std::abs(x));
  return sine_of({angle.quarters + 1, angle.rest});
}

double log(double x) {
  // x = 2^n m with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh(s).
  const auto bits = std::bit_cast<std::int64_t>(x);
  const std::int64_t n = (bits - std::bit_cast<std::int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - n * (std::int64_t{1} << 52));
  const double s = (m - 1) / (m + 1);
  return static_cast<double>(n) * std::numbers::ln2 +
         s * series(s * s, 2, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15);
}

float pow(float base, double exponent) {
  if (exponent == 0 || base == 1) return 1;
  if (std::isnan(base) || std::isnan(exponent)) return not_a_number;
  const float size = std::abs(base);
  float result = 1;
  if (size == 0 || std::isinf(size)) {
    result = (size == 0) == (exponent > 0) ? 0 : std::numeric_limits<float>::infinity();
  } else if (base < 0 && exponent != std::floor(exponent)) {
    return not_a_number;
  } else if (size != 1) {
    result = static_cast<float>(bounded_exp(exponent * log(size)));
  }
  return std::signbit(base) && std::abs(std::fmod(exponent, 2)) == 1 ? -result : result;
}

double whole_power(double base, std::uint64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

}  // namespace lockstep::detail::kernels::elementary
