#pragma once

#include "sides/script/script.hpp"

namespace lockstep::parity::script {

/// The replicas of a script's latest step that part from their originals, both really and in f64.
std::vector<const Replica*> drifting_replicas(const Script& script);

}  // namespace lockstep::parity::script
