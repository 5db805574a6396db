#pragma once

#include <functional>

#include "diagnosis/findings.hpp"

// Proposers give hypotheses, with an experiment that can try them. `prove` alone confirms one.
namespace lockstep::parity {

/// Hypotheses, by their numbers.
using Subset = std::vector<std::size_t>;

enum class Outcome { together, apart, unclear };

struct Experiment {
  Evidence evidence = Evidence::untested;
  /// How the sides come out with all hypotheses patched but these. An `Error` is unclear. Without it nothing is tried.
  std::function<Outcome(const Subset& left_in)> leaving;
  /// Whether one hypothesis may undo another, as when a factor has only moved.
  bool may_cancel = false;
};

inline Outcome together_if(bool agree) { return agree ? Outcome::together : Outcome::apart; }
/// For a single hypothesis, whose two trials have been made: as it is, and patched.
Experiment tried(Evidence evidence, Outcome as_it_is, Outcome patched);
/// For a single hypothesis that something is further from its true value than rounding allows.
Experiment measured(double error, double allowed, Evidence evidence = Evidence::measurement);

struct Proposal {
  std::vector<Finding> hypotheses;
  Experiment experiment;
};

/// All that one proposer has to say of a step.
struct Proposals {
  std::vector<Proposal> all;
  /// Whether nothing is left apart once they are patched.
  bool leave_nothing = false;
};

struct Proof {
  /// The hypotheses that are confirmed, and those that stay open, with their numbers. The harmless ones are gone.
  std::vector<Finding> findings;
  Subset numbers;
  /// Whether patching these brings the sides together.
  bool complete = false;
};

/// A hypothesis is confirmed if the sides come together with all patched, and stay apart while it alone is left in,
/// unless another undoes it or its line is not known.
Proof prove(Proposal proposal);
/// The hypothesis, confirmed or not.
Finding prove(const Finding& hypothesis, Experiment experiment);

}  // namespace lockstep::parity
