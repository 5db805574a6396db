#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "diagnosis/changes.hpp"

// Delta debugging: finds the few edits that make two runs agree, with as few runs as it can.
namespace lockstep::parity::script {

using EditSet = std::set<std::size_t>;
/// Partitions of the edits, from the coarsest to the finest.
using Groupings = std::vector<std::vector<std::vector<std::size_t>>>;

/// What a run with some edits applied has shown.
struct RerunOutcome {
  /// How many turns agreed before the first that did not.
  std::int64_t agreed = 0;
  /// Whether all that was asked for did.
  bool passed = false;
  /// A mixture that crashes says nothing of its edits.
  bool crashed = false;
};

/// Runs the pair with these edits for so many turns, or with 0 for all. It throws `OutOfReruns` to end the search.
using Rerun = std::function<RerunOutcome(const EditSet& applied, std::int64_t turns, std::size_t candidates)>;
struct OutOfReruns {};

struct Minimal {
  /// Each cause's edits. With all of them the runs agree past the last of `turns`, and without any one cause they do
  /// not.
  std::vector<EditSet> causes;
  /// For each, the turn at which it parts the runs.
  std::vector<std::int64_t> turns;
  /// Whether that is as far as the check goes.
  bool passes = false;
  /// Whether the reruns ran out, and then the edits among which the next cause lies.
  bool was_cut_short = false;
  EditSet candidates;
  /// By the edits that were applied.
  std::map<EditSet, RerunOutcome> reruns;
};

/// What the replay suggests: the edits to try first, and how many differences it has confirmed.
struct Leads {
  EditSet edits;
  std::size_t differences = 0;
};

/// Without edits the runs part at `turn`, which counts from 1.
Minimal minimise(const Groupings& groupings, const Leads& leads, std::int64_t turn, const Rerun& rerun);

}  // namespace lockstep::parity::script
