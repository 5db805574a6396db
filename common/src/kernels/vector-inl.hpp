// Included once per Highway target, hence the toggling guard.
#if defined(LOCKSTEP_KERNELS_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_VECTOR_INL
#undef LOCKSTEP_KERNELS_VECTOR_INL
#else
#define LOCKSTEP_KERNELS_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/blocking.hpp"

// Follows a lambda's parameters: it has to be inlined, and compiled for the target of the code around it.
#undef LOCKSTEP_LAMBDA
#define LOCKSTEP_LAMBDA __attribute__((always_inline)) HWY_ATTR

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag float_tag;
inline constexpr std::int64_t lanes = hn::MaxLanes(float_tag);

HWY_INLINE Floats splat(float value) { return hn::Set(float_tag, value); }

/// a * b + c, rounded once on every target. Highway's own rounds twice where it has no instruction for it.
template <class Vector>
HWY_INLINE Vector mul_add(Vector a, Vector b, Vector c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  constexpr hn::DFromV<Vector> tag;
  hn::TFromV<Vector> staged[3][hn::MaxLanes(tag)];
  hn::StoreU(a, tag, staged[0]);
  hn::StoreU(b, tag, staged[1]);
  hn::StoreU(c, tag, staged[2]);
  for (std::size_t lane = 0; lane < hn::MaxLanes(tag); ++lane) {
    staged[0][lane] = std::fma(staged[0][lane], staged[1][lane], staged[2][lane]);
  }
  return hn::LoadU(tag, staged[0]);
#endif
}

/// c - a * b, likewise.
HWY_INLINE Floats neg_mul_add(Floats a, Floats b, Floats c) {
#if HWY_NATIVE_FMA
  return hn::NegMulAdd(a, b, c);
#else
  return mul_add(hn::Neg(a), b, c);
#endif
}

/// Every result that a kernel computes passes through this, which leaves one NaN of the many. Which of two NaNs an
/// addition keeps depends on the order of its operands, and that is the compiler's choice, loop by loop.
template <class Vector>
HWY_INLINE Vector canonical(Vector value) {
  return hn::IfThenElse(hn::IsNaN(value), hn::Set(hn::DFromV<Vector>(), std::numeric_limits<float>::quiet_NaN()),
                        value);
}

HWY_INLINE Floats without_denormals(Floats value) {
  return hn::IfThenZeroElse(hn::Abs(value) < splat(std::numeric_limits<float>::min()), value);
}

/// Loads and stores all lanes, at any alignment.
struct Whole {
  HWY_INLINE Floats load(const float* from) const { return hn::LoadU(float_tag, from); }
  HWY_INLINE void store(Floats value, float* to) const { hn::StoreU(value, float_tag, to); }
  HWY_INLINE Floats keep(Floats value, Floats /*rest*/) const { return value; }
};

/// Loads and stores the first `count` lanes and touches no memory past them. The other lanes load as zero.
struct Part {
  std::int64_t count;

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  HWY_INLINE Floats load(const float* from) const {
    return hn::MaskedLoad(hn::FirstN(float_tag, count), float_tag, from);
  }
  HWY_INLINE void store(Floats value, float* to) const {
    hn::BlendedStore(value, hn::FirstN(float_tag, count), float_tag, to);
  }
#else
  HWY_INLINE Floats load(const float* from) const {
    float staged[lanes] = {};
    for (std::int64_t lane = 0; lane < lanes && lane < count; ++lane) staged[lane] = from[lane];
    return hn::LoadU(float_tag, staged);
  }
  HWY_INLINE void store(Floats value, float* to) const {
    float staged[lanes];
    hn::StoreU(value, float_tag, staged);
    for (std::int64_t lane = 0; lane < lanes && lane < count; ++lane) to[lane] = staged[lane];
  }
#endif
  /// `value` in the first lanes, `rest` in the others.
  HWY_INLINE Floats keep(Floats value, Floats rest) const {
    return hn::IfThenElse(hn::FirstN(float_tag, count), value, rest);
  }
};

/// Calls `body(index, access)` for each vector of [0, count), with a `Whole` or, last, a `Part`.
template <class Body>
HWY_INLINE void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t index = 0;
  for (; index + lanes <= count; index += lanes) body(index, Whole{});
  if (lanes > 1 && index < count) body(index, Part{count - index});
}

HWY_INLINE void copy_floats(const float* from, std::int64_t count, float* to) {
  for_each_vector(count, [=](std::int64_t index, auto access)
                             LOCKSTEP_LAMBDA { access.store(access.load(from + index), to + index); });
}

/// Combines the two halves of a vector until one lane is left.
template <class Vector, class Combine>
HWY_INLINE float fold_lanes(Vector value, [[maybe_unused]] const Combine& combine) {
#if HWY_TARGET != HWY_SCALAR
  using Tag = hn::DFromV<Vector>;
  if constexpr (hn::MaxLanes(Tag()) > 1) {
    constexpr hn::Half<Tag> half;
    return fold_lanes(combine(hn::LowerHalf(half, value), hn::UpperHalf(half, value)), combine);
  }
#endif
  return hn::GetLane(value);
}

/// A sum along a row has `line_floats` running totals on every target, so that its bits do not depend on the vector's
/// width: element i goes to total i % 16, and the totals are added by halves.
struct LineSums {
  static constexpr int count = line_floats / lanes;

  HWY_INLINE LineSums() {
    for_each_part([&](int part) LOCKSTEP_LAMBDA { parts[part] = splat(0); });
  }

  /// Adds `term(index, access)` for each vector of [begin, end).
  template <class Term>
  HWY_INLINE void add(std::int64_t begin, std::int64_t end, const Term& term) {
    for (; begin + line_floats <= end; begin += line_floats) {
      for_each_part([&](int part) LOCKSTEP_LAMBDA { parts[part] = parts[part] + term(begin + part * lanes, Whole{}); });
    }
    for_each_part([&](int part) LOCKSTEP_LAMBDA {
      const std::int64_t index = begin + part * lanes;
      const Part rest{HWY_MIN(lanes, end - index)};
      if (index < end) parts[part] = parts[part] + rest.keep(term(index, rest), splat(0));
    });
  }

  HWY_INLINE void add(const LineSums& other) {
    for_each_part([&](int part) LOCKSTEP_LAMBDA { parts[part] = parts[part] + other.parts[part]; });
  }

  HWY_INLINE float total() {
    for (int half = count / 2; half > 0; half /= 2) {
      for (int part = 0; part < half; ++part) parts[part] = parts[part] + parts[part + half];
    }
    return fold_lanes(parts[0], [](auto left, auto right) LOCKSTEP_LAMBDA { return left + right; });
  }

  template <class Body>
  static HWY_INLINE void for_each_part(const Body& body) {
#pragma GCC unroll 2
    for (int part = 0; part < count; ++part) body(part);
  }

  Floats parts[count];
};

/// The sum of `term(index, access)` over the vectors of [0, count), in blocks so that long rows stay accurate.
template <class Term>
HWY_INLINE float sum_over_vectors(std::int64_t count, const Term& term) {
  constexpr std::int64_t block = 32 * line_floats;
  LineSums total;
  for (std::int64_t begin = 0; begin < count; begin += block) {
    LineSums sums;
    sums.add(begin, HWY_MIN(begin + block, count), term);
    total.add(sums);
  }
  return total.total();
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
