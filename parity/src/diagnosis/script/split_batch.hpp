#pragma once

#include "diagnosis/script/describe.hpp"

// A batch that is split into parts, one after another or over ranks, meets the whole batch again only in the summed
// gradient. The two traces then have no ops to exchange, so the causes that go with a split are looked for by name.
namespace lockstep::parity::script {

/// Adds the causes, unless the gradients agree, and says whether it has found any. The sides must differ
/// in their numbers of backward passes.
bool explain_split(const Scripts& scripts, Tolerance& tolerance, Diagnosis& diagnosis);

}  // namespace lockstep::parity::script
