#pragma once

#include "diagnosis/changes.hpp"
#include "diagnosis/proof.hpp"

namespace lockstep::parity {

/// What a difference goes back to. Suspects that share one are the same mistake, in this step or in a later one.
struct Origin {
  enum class Topic { variable, setting, constant, ops, input, phase, writes, order };

  Topic topic;
  Both<Source> sources;
  /// Of the variable, layer or attribute, and a hash of both sides' values, where these tell mistakes apart.
  std::string name;
  std::uint64_t values = 0;

  friend auto operator<=>(const Origin&, const Origin&) = default;
};

/// The changes that have one origin, as a finding that is not confirmed yet.
struct Suspect {
  Finding finding;
  std::vector<Origin> origins;
  std::vector<Edit> edits;
};

/// What one change is, and where it comes from.
Suspect describe(const Alignment& alignment, const Change& change);

/// Joins suspects that share an origin. Each group is told by its first.
std::vector<Suspect> group_by_origin(const std::vector<Suspect>& described);

/// All differences between two traces, by origin and in the order of the data's flow.
std::vector<Suspect> suspects_of(const Alignment& alignment);

/// Whether a patched trace agrees with the right side's. It throws an `Error` if the trace cannot run.
using Agrees = std::function<bool(const Trace& patched)>;
/// Tries suspects by splicing the left's form of them into the right's trace. The alignment must outlive it.
Proposal by_splicing(const Alignment& alignment, std::vector<Suspect> suspects, Agrees agrees);

}  // namespace lockstep::parity
