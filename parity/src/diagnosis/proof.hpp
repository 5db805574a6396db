#pragma once

#include <vector>

#include "diagnosis/suspects.hpp"

namespace lockstep::parity {

struct Proof {
  /// Those that are confirmed, and those that cannot be patched on their own. The harmless ones are gone.
  std::vector<Suspect> causes;
  /// Whether patching these brings the replays together.
  bool complete = false;
};

/// Whether a patched trace agrees with the right side's. It throws an `Error` if the trace cannot run.
using Agrees = std::function<bool(const Trace& patched)>;

/// A suspect is confirmed if the sides stay apart while all others are patched, unless another suspect undoes it.
Proof prove(const Alignment& alignment, const std::vector<Suspect>& suspects, const Agrees& agrees);

}  // namespace lockstep::parity
