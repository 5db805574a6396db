#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/script/stories.hpp"

// Where one side batches, pads or caches and the other does not, no two ops can be exchanged. Rows show where the sides
// part, and small changes to one side are tried until it gives the other's output.
namespace lockstep::parity::script {

/// Nothing if the scripts train, or call their models with the same shapes.
Proposals propose_for_batching(const Scripts& scripts, Tolerance& tolerance);

}  // namespace lockstep::parity::script
