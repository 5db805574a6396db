#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/suspects.hpp"

// Two sides that take other branches, or go round a loop more often, run other ops from there on. Those differences are
// only consequences, so the search for causes first puts the right on the left's course.
namespace lockstep::parity {

struct Parting {
  Both<Decision> at;
  /// The left's decisions that the right should have made.
  std::vector<Decision> course;
};

/// The first branch or `while_loop` to go differently on the two sides, if any does.
std::optional<Parting> first_parting(const StepPair& step);

/// Where only one side has a branch or loop, and the other's ops look as if host code had gone another way there. No
/// replay can prove that, since a trace does not hold what host code has decided by.
std::optional<Finding> parting_from_host_code(const StepPair& step);

/// A step whose right side has gone as the left did. The traces of both have their conditions as results, which are
/// aligned but not compared.
class SameCourse {
 public:
  /// Null if the sides do not part, or the right cannot go the left's way.
  static std::unique_ptr<SameCourse> of(const StepPair& step);
  SameCourse(const StepPair& step, const Parting& first);

  const Both<Decision> parting;
  const Both<Turn> turns;
  Tolerance tolerance;
};

/// The hypothesis that the course itself is the difference.
Finding other_course(const Both<Decision>& parting, const Trace& left);

/// The scan, if the change only follows from its having another length or direction.
std::optional<Suspect> describe_scan(const Alignment& alignment, const Change& change);

/// Whether the right would go the left's way at the parting, if it had the left's form of these edits.
bool decides_as_left(const SameCourse& course, const Alignment& alignment, const std::vector<Edit>& edits);

}  // namespace lockstep::parity
