#pragma once

#include "diagnosis/script/describe.hpp"

namespace lockstep::parity::script {

/// Adds what replays can show of why two scripts' shadows part. For a port, `original` is the other side.
void find_causes(const Scripts& scripts, std::optional<Which> original, Tolerance& tolerance, Diagnosis& diagnosis);

}  // namespace lockstep::parity::script
