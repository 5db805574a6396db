#pragma once

#include "trace/observations.hpp"

namespace lockstep::parity {

/// Watches each op of a replay. It is an `Error` if the turn cannot be replayed.
std::optional<NonFiniteOrigin> trace_non_finite(const Turn& turn, const Key& key);

}  // namespace lockstep::parity
