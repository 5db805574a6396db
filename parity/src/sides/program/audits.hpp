#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"
#include "lockstep/step_options.hpp"

// What a program can find out about its own turn, by watching each op of a replay.
namespace lockstep::parity {

/// Looks for an op whose inputs agree and whose results do not: one that a replay does not reproduce, or, if nothing
/// else parts an f32 side from an f64 side, one that is inaccurate.
void audit_kernels(const Turn& turn, Which side, Mode mode, Tolerance& tolerance, Diagnosis& diagnosis);

/// It is an `Error` if the turn cannot be replayed.
std::optional<NonFiniteOrigin> trace_non_finite(const Turn& turn, const Key& key);

}  // namespace lockstep::parity
