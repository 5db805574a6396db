#pragma once

#include "trace/values.hpp"

namespace lockstep::parity {

/// Whether a layer's output is one to compare. Two correct programs need not have the same layers, or call one in the
/// same order, so it is not if only one side has it, or if it is what another call gave on the other side.
bool is_comparable_output(const Key& key, const Values& left, const Values& right);

/// The largest share of a layer's positive outputs that rounding has put on the other side of zero in one of the runs.
/// A ReLU then passes their gradients on one side only.
double flipped_share(const Values& left, const Values& right);

}  // namespace lockstep::parity
