#pragma once

#include "diagnosis/script/describe.hpp"

// A batch that is split into parts, one after another or over ranks, meets the whole batch again only in the summed
// gradient. The two traces then have no ops to exchange, so the causes that go with a split are looked for by name.
namespace lockstep::parity::script {

/// Nothing if the sides make as many backward passes, or their gradients agree.
Proposals propose_for_split(const Scripts& scripts, Tolerance& tolerance);

/// Other settings of the optimizer are confirmed where equal gradients have given other weights.
std::optional<Proposal> propose_other_update(const Scripts& scripts, bool gradients_agree);

}  // namespace lockstep::parity::script
