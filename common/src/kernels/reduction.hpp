#pragma once

#include "lockstep/detail/kernel.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail {

/// `max` and `min` give NaN if any value is NaN, and count -0 as less than 0. `norm` is the root of the sum of squares,
/// which overflows or underflows only where its result does.
enum class Reduction { sum, max, min, norm };

/// A dense tensor seen as three axes, of which the middle one is worked along.
struct AxisSplit {
  std::int64_t outer = 1;
  std::int64_t extent = 1;
  std::int64_t inner = 1;
};

namespace kernels {

/// `to` is `from` with 1 for each reduced axis. The input is not empty. Sums are blocked, so that their error stays
/// near one rounding for millions of values.
Kernel reduce(Reduction reduction, const Shape& from, const Shape& to);

}  // namespace kernels

namespace reference {

/// For f64 and, but for `norm`, i64.
Kernel reduce(Reduction reduction, const Type& from, const Shape& to);
/// x -> i64 [outer, inner]: the first largest value, or the first NaN. For f32, f64 and i64.
Kernel argmax(DType dtype, const AxisSplit& split);

}  // namespace reference
}  // namespace lockstep::detail
