#pragma once

#include "diagnosis/suspects.hpp"

namespace lockstep::parity {

struct Renaming {
  /// From the right's paths to the left's.
  Renames renames;
  std::vector<Suspect> suspects;
};

/// Pairs the variables that only one side has, by their shapes and the order of their first use.
Renaming find_renames(const Trace& left, const Trace& right);

}  // namespace lockstep::parity
