#pragma once

#include "diagnosis/proof.hpp"
#include "sides/script/script.hpp"

namespace lockstep::parity::script {

/// Holds the gradients of the step's backward passes against finite differences of their losses in the shadow. Values
/// that the script keeps from the gradient on purpose stay fixed. Proposes the op whose gradient is wrong, if one is.
std::optional<Proposal> propose_wrong_gradient(const Script& script);

}  // namespace lockstep::parity::script
