#pragma once

#include "kernels/highway.hpp"

namespace lockstep::detail::kernels {

/// Makes Highway choose its instruction set, within LOCKSTEP_MAX_ISA. Until it has, its tables yield a stub that
/// examines the CPU anew at every call.
void choose_target();

}  // namespace lockstep::detail::kernels

/// A pointer to this CPU's version of an exported function, for a kernel to call or keep.
#define LOCKSTEP_BEST(function) (::lockstep::detail::kernels::choose_target(), &HWY_DYNAMIC_DISPATCH(function))
