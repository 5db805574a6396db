#pragma once

#include "diagnosis/proof.hpp"
#include "diagnosis/script/output_pair.hpp"

namespace lockstep::parity::script {

/// The lines on which the sides' rows part on the way to the output, and a small change there that mends it.
Proposal propose_parting(const OutputPair& pair);

}  // namespace lockstep::parity::script
