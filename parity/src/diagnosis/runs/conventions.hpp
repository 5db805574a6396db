#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"

namespace lockstep::parity {

struct Conventions {
  /// One is confirmed if a replay with it gives the record's values where it has effect.
  std::vector<Finding> findings;
  /// Whether the program gives the record with these settings.
  bool fits = false;
};

/// If the optimizers' state was carried forward from nothing: the record's gradients of each earlier step.
using EarlierGradients = std::function<Values(std::int64_t step)>;

/// For a step at which a program on the left and a record on the right part. A record has no trace, so all that can be
/// done is to look for the values of momentum, stored variance, epsilons, betas, rates, slopes, padding, resize grid
/// and loss weights with which the program would have given it.
Conventions find_conventions(Tolerance& tolerance, const EarlierGradients& earlier_gradients);

}  // namespace lockstep::parity
