#pragma once

#include "pairing/results.hpp"

// The state that names and training have not paired: what a script keeps outside its layers, and what only one side's
// layers have. State that feeds a loss or an update is judged by what it does there, so only the rest is compared here.
namespace lockstep::parity::script {

/// Adds to `results` what is paired or is a difference, and to `uncompared` the names of the rest.
void pair_leftovers(const Both<const Script*>& scripts, Both<StateTensors> free, Matches& matches);

}  // namespace lockstep::parity::script
