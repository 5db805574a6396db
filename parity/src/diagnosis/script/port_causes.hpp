#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"
#include "pairing/results.hpp"

namespace lockstep::parity::script {

/// Adds the settings and constants that differ. Returns whether the port agrees with the original once it has those.
bool find_port_causes(const Both<const Script*>& scripts, Which original, const std::vector<Result>& results,
                      Tolerance& tolerance, Diagnosis& diagnosis);

}  // namespace lockstep::parity::script
