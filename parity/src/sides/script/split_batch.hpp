#pragma once

#include "sides/script/describe.hpp"

// A batch that is split into parts, one after another or over ranks, meets the whole batch again only in the summed
// gradient. The two traces then have no ops to exchange, so the causes that go with a split are looked for by name.
namespace lockstep::parity::script {

/// Adds the cause, if it is the split's doing or lies in the network, and says whether it has. The sides must differ
/// in their numbers of backward passes.
bool explain_split(const Both<const Script*>& scripts, const std::vector<Result>& results, const Describer& describer,
                   Tolerance& tolerance, Diagnosis& diagnosis);

}  // namespace lockstep::parity::script
