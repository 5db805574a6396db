#pragma once

#include "diagnosis/alignment.hpp"

namespace lockstep::parity {

/// Where both sides compute an operand with ops of their own, pairs the last two that give the same values from the
/// same inputs. That parts a fault from a harmless rewriting next to it. Returns whether any pairing has changed.
bool pair_equivalents(Alignment& alignment, const Replayer& replayer, const Values& gradients);

}  // namespace lockstep::parity
