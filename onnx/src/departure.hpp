#pragma once

#include "fit.hpp"

namespace lockstep::detail {

/// Traces the step at many sizes. Where it does not compute what the formulas say, that trace joins the fit. If that
/// does not mend it, it is an `Error` with the line.
void hold_against_traces(const FreeStep& step, Fit& fit);

}  // namespace lockstep::detail
