#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// Between two frameworks: the settings and constants that differ, tried as attributes of the port's nodes. Both
/// arguments must outlive them.
Proposals propose_for_port(const Scripts& scripts, Tolerance& tolerance);

}  // namespace lockstep::parity::script
