#pragma once

#include "diagnosis/proof.hpp"
#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// Whether the sides spread their work over ranks in other ways, or a side's replicas part. Then no op of one side
/// stands for an op of the other.
bool needs_search_of_ranks(const Scripts& scripts);

/// Whether a side splits its weights over ranks, and the other does not do so alike.
bool are_sharded_otherwise(const Scripts& scripts);
/// Whether one side has a gradient or a weight that the other lacks.
bool has_unpaired_results(const Scripts& scripts);

/// Replays the ranks with a reduction added, left out or changed, or with one rank made to do as the others, until they
/// give the other side's results. `shadows` holds the two sides' results against each other.
Proposals propose_for_ranks(const Scripts& scripts, const Comparison& shadows);

}  // namespace lockstep::parity::script
