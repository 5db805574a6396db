#pragma once

#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// For outputs that differ, as those of quantized weights do: how far, and the layers in which the difference grows
/// most.
ScriptNote growth_of_difference(const Scripts& scripts, double output_gap);

}  // namespace lockstep::parity::script
