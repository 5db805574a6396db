#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"
#include "lockstep/step_options.hpp"

namespace lockstep::parity {

/// Looks for an op whose inputs agree and whose results do not: one that a replay does not reproduce, or, if nothing
/// else parts an f32 side from an f64 side, one that is inaccurate.
void audit_kernels(const Turn& turn, Which side, Mode mode, Tolerance& tolerance, Diagnosis& diagnosis);

}  // namespace lockstep::parity
