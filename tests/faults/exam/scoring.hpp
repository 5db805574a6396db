#pragma once

#include <map>
#include <string>
#include <vector>

#include "faults/exam/trial.hpp"

namespace lockstep::faults {

/// Whether `path` is `ancestor` or lies below it.
bool is_within(std::string_view path, std::string_view ancestor);

/// Whether the cause shows the place's line on some side.
bool names_line(const parity::Cause& cause, const Place& place);
/// Whether all its sites lie in the layer that the line makes or calls, or else in the one whose code holds the line.
bool names_layer(const parity::Cause& cause, const Place& place);

/// Counts of the faults that had an effect at their trial's first divergence.
struct Tally {
  int faults = 0;
  /// The report's first divergence is at the step that plain runs show.
  int found = 0;
  /// A confirmed cause names the fault's line, and every confirmed cause names that of some planted fault.
  int at_line = 0;
  /// The same for its layer.
  int at_layer = 0;
  /// At its line, and of the kind that the fault is filed under.
  int same_kind = 0;
};

struct Results {
  Tally all;
  std::map<std::string, Tally> by_kind;
  std::vector<double> effects;
  int fault_trials = 0;
  int put_aside = 0;
  int correct_pairs = 0;
  int false_alarms = 0;
  /// Each starts with the arguments of fault-rates that repeat it alone.
  std::vector<std::string> misses;

  /// 99% found, 97% at their line and no false alarm.
  bool passed() const;
};

void score_faults(std::uint64_t seed, const FaultTrial& drawn, const parity::Report& report, Results& results);
void score_correct_pair(std::uint64_t seed, const Trial& trial, const parity::Report& report, Results& results);

/// Runs trials from `first_seed` on, until so many faults and correct pairs have been scored.
Results examine(int faults, int correct_pairs, std::uint64_t first_seed, Specimens models = specimens());

/// The misses, then the rates.
std::string to_string(const Results& results);

}  // namespace lockstep::faults
