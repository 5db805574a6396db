#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/parity/options.hpp"

namespace lockstep::parity {

enum class Verdict {
  identical,  ///< the same bits
  rounding,   ///< apart by no more than rounding explains; never said of one program in two modes
  diverged,   ///< anything else, a value that is not finite included
};

enum class CauseKind {
  phase,
  attribute,
  constant,
  structure,
  state_write,
  random,
  stale_trace,
  kernel,
  initial_state,
  data,
  gradient,
  precision
};

enum class HealthKind { collapse, non_finite, vanishing_gradient, stale_statistics, precision };

/// What a confirmed cause rests on.
enum class Evidence {
  replay,       ///< the step was run again, and the sides stay apart while this cause alone is left unpatched
  rerun,        ///< the scripts were run again, and agree with its edits but not without them
  measurement,  ///< an op's result, a gradient or a format's rounding was held against f64
  untested,     ///< "none" in reports
};

enum class EditKind { lines, argument, variable };

/// As in the JSON report, with hyphens.
std::string_view to_string(Verdict verdict);
std::string_view to_string(CauseKind kind);
std::string_view to_string(HealthKind kind);
std::string_view to_string(Evidence evidence);
std::string_view to_string(EditKind kind);

/// A change between two versions of a script.
struct CauseEdit {
  EditKind kind = EditKind::lines;
  /// Empty on a side that lacks it.
  std::string left;
  std::string right;
  /// Of lines: the first, or without any the one before which they would stand.
  std::string left_source;
  std::string right_source;
};

/// A difference between the sides that makes them diverge.
struct Cause {
  CauseKind kind = CauseKind::structure;
  /// The layer's or variable's path; outside any layer, the step's name.
  std::string site;
  /// Further layers where the same line has the same effect.
  std::vector<std::string> other_sites;
  /// What differs, in a word or two, such as "phase" or "momentum".
  std::string subject;
  std::string left;
  std::string right;
  /// The line to look at first, as "file:line"; then each side's own. Empty where a side is a record.
  std::string source;
  std::string left_source;
  std::string right_source;
  /// Whether `evidence` is not `untested`.
  bool confirmed = false;
  /// What differs, and what was tried.
  std::string advice;
  /// The step at which it was found: the first divergence, or later for a difference that only appears then.
  std::int64_t step = 0;
  /// The line inside an installed library, where the difference lies in one.
  std::string library_source;
  Evidence evidence = Evidence::untested;
  /// What reruns have proved. If it is not confirmed, what they have left as a candidate.
  std::vector<CauseEdit> edits;
  /// Where an edit first changes an op, if that is on another line.
  std::string op_source;
  /// In a `scan` or `while_loop`: the first round of the innermost one that has it, from 1. Otherwise 0.
  std::int64_t round = 0;
};

/// Something that is wrong with one side, whatever the other does.
struct HealthFinding {
  HealthKind kind = HealthKind::collapse;
  /// "left" or "right".
  std::string side;
  std::string name;
  std::int64_t step = 0;
  /// One sentence; for a value that is not finite it names the op that made it.
  std::string detail;
  std::string source;
};

/// How far apart one tensor is.
struct Difference {
  std::string name;
  Verdict verdict = Verdict::identical;
  double largest = 0;
  /// The root mean square of the difference, over that of the values.
  double relative = 0;
  /// The difference over the most that rounding explains, so above 1 is a fault. Absent where only equal bits will do.
  std::optional<double> excess;
  /// Such as "only on the left", "shapes [3] and [4]" or "not finite".
  std::string remark;
  /// Whether a side lacks it. `largest` and `relative` are then NaN.
  bool absent = false;
};

struct FirstDivergence {
  std::int64_t step = 0;
  std::string name;
  /// Every tensor that diverged at that step, in the order of the data's flow.
  std::vector<Difference> tensors;
};

/// One group of tensors, such as "grad", over the judged steps.
struct GroupSummary {
  std::string name;
  /// How many tensors were compared; 0 if a side lacks the group.
  std::int64_t compared = 0;
  /// How many of them diverged at the first divergence.
  std::int64_t diverged = 0;
  Verdict verdict = Verdict::identical;
  /// The most that a value differed in a step, over the group's largest value in that step.
  double largest_relative = 0;
};

/// One value per entry of `Report::curve_steps` on each side; NaN where a side has none.
struct Curve {
  std::string name;
  std::vector<double> left;
  std::vector<double> right;
};

/// The worst of a layer's tensors, per entry of `Report::map_steps`.
struct MapRow {
  std::string layer;
  std::vector<double> relative;
  /// Absent where the step was not judged.
  std::vector<std::optional<Verdict>> verdicts;
};

struct SideSummary {
  /// Such as "graph f32", or a record's producer.
  std::string description;
  /// The median; absent for a record.
  std::optional<double> step_ms;
  /// By name: the texts of files that it saw otherwise than they are, as at a git revision.
  std::map<std::string, std::string> files;
};

struct Report {
  std::string scenario;
  Options options;
  std::string data;
  int threads = 0;
  SideSummary left;
  SideSummary right;

  Verdict verdict = Verdict::identical;
  /// How many steps ran, and how many of them began from a shared state and so have a verdict.
  std::int64_t steps = 0;
  std::int64_t judged_steps = 0;
  /// Of scripts: how many further steps were watched, and whether the scripts had more to do after those.
  std::int64_t watched_steps = 0;
  bool cut_short = false;
  bool interrupted = false;
  /// What decided between rounding and a fault, in a few words.
  std::string rule;
  /// loss, grad, state, param and opt, in this order; others may follow.
  std::vector<GroupSummary> groups;
  std::optional<FirstDivergence> first;
  std::vector<Cause> causes;
  /// A unified diff of the confirmed edits of files, for `git apply` in the right's folder.
  std::string patch;
  std::int64_t reruns = 0;
  /// That of the first confirmed cause.
  Evidence evidence = Evidence::replay;
  /// Whether patching every cause brought the sides together.
  bool explained = false;
  std::vector<HealthFinding> health;
  /// Sentences for the reader, such as "The losses agree and the gradients do not."
  std::vector<std::string> notes;

  /// The steps that `losses` has values for: all of them.
  std::vector<std::int64_t> curve_steps;
  std::vector<Curve> losses;
  /// The steps that `map`, `statistics` and `settings` have values for. Long runs are thinned to a bounded number.
  std::vector<std::int64_t> map_steps;
  std::vector<MapRow> map;
  /// The mean of each moving statistic.
  std::vector<Curve> statistics;
  /// The rates and other settings in which the sides differ at some step.
  std::vector<Curve> settings;

  bool passed() const { return verdict != Verdict::diverged; }
  /// For `EXPECT_TRUE(report) << report`.
  explicit operator bool() const { return passed(); }
};

/// For a terminal: the verdict, the causes and what to change, then a table.
std::string to_text(const Report& report, bool colour = false);
std::string to_json(const Report& report);
/// One page that needs no other file.
std::string to_html(const Report& report);
std::ostream& operator<<(std::ostream& stream, const Report& report);

}  // namespace lockstep::parity
