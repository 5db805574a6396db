// Included once per Highway target, hence the toggling guard.
#if defined(LOCKSTEP_KERNELS_RELU_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_RELU_INL
#undef LOCKSTEP_KERNELS_RELU_INL
#else
#define LOCKSTEP_KERNELS_RELU_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// With slope 0 the result is +0 even for an infinite value.
template <class Tag, class Vector>
HWY_INLINE Vector leak(Tag tag, Vector value, float slope) {
  return slope == 0 ? hn::Zero(tag) : hn::Mul(value, hn::Set(tag, slope));
}

/// Leaky ReLU. NaN stays NaN.
template <class Tag, class Vector>
HWY_INLINE Vector relu(Tag tag, Vector value, float slope) {
  return hn::IfThenElse(hn::Le(value, hn::Zero(tag)), leak(tag, value, slope), value);
}

/// The gradient of `relu`, from its output.
template <class Tag, class Vector>
HWY_INLINE Vector relu_gradient(Tag tag, Vector gradient, Vector output, float slope) {
  return hn::IfThenElse(hn::Gt(output, hn::Zero(tag)), gradient, leak(tag, gradient, slope));
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
