#pragma once

#include "fit.hpp"

namespace lockstep::detail {

/// Traces the step at many sizes, and fails with the line if at one of them it does not compute what the formulas say.
void require_no_departure(const FreeStep& step, const Fit& fit);

}  // namespace lockstep::detail
