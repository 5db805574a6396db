// Included once per Highway target, hence the toggling guard.
#if defined(LOCKSTEP_KERNELS_MATMUL_FINISH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_MATMUL_FINISH_INL
#undef LOCKSTEP_KERNELS_MATMUL_FINISH_INL
#else
#define LOCKSTEP_KERNELS_MATMUL_FINISH_INL
#endif

#include "kernels/matmul/microkernels.hpp"
#include "kernels/relu-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {

template <class Access>
HWY_INLINE Floats finished(Floats sum, const Finish& finish, std::int64_t column, Access access) {
  if (finish.bias != nullptr) sum = hn::Add(sum, access.load(finish.bias + column));
  return canonical(finish.relu ? relu(float_tag, sum, *finish.relu) : sum);
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
