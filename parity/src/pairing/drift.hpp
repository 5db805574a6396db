#pragma once

#include "pairing/results.hpp"

namespace lockstep::parity::script {

/// After watched steps, rounding has parted two real states. This gives the right's shadow the left's, so that the step
/// can be judged. `names` pairs the layers' tensors. Returns whether all that the right's losses and updates start from
/// is now the left's.
bool share_drifted_state(const Script& left, Script& right, const std::vector<Both<std::string>>& names);

}  // namespace lockstep::parity::script
