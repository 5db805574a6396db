#pragma once

#include "diagnosis/alignment.hpp"

namespace lockstep::parity {

/// Parts the pairs that cross: where one side computes a from b and the other b from a, a patch would depend on itself.
void part_crossing_pairs(Alignment& alignment);

}  // namespace lockstep::parity
