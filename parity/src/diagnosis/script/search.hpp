#pragma once

#include "diagnosis/script/describe.hpp"

namespace lockstep::parity::script {

/// Adds what replays can show of why two scripts' shadows part.
void find_causes(const Scripts& scripts, Tolerance& tolerance, Diagnosis& diagnosis);

}  // namespace lockstep::parity::script
