#pragma once

#include "diagnosis/courses.hpp"

namespace lockstep::parity {

/// Whether the traces of a step differ in anything but their order.
bool traces_differ(const StepPair& step);

/// Finds the causes of a divergence between two sides that have traces, and those of differences that appear after it.
class CauseSearch {
 public:
  /// For the step at which the sides diverged.
  void explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis);
  /// For a later step, which it replays from the left's state: adds causes that no earlier step had.
  void follow_up(const StepPair& step, Diagnosis& diagnosis);

 private:
  /// `course` is null unless the step is that one's.
  void explain_ops(Tolerance& tolerance, const Comparison& comparison, const SameCourse* course, Diagnosis& diagnosis);
  /// Returns whether the findings that it adds explain all.
  bool add_causes(Alignment alignment, Tolerance& tolerance, bool only_new, const SameCourse* course,
                  Diagnosis& diagnosis);
  /// The right's turn under the left's names, and from the left's state.
  Turn right_as_left(const StepPair& step) const;

  int follow_ups_left_ = 8;
  /// What is left of a parting once the differences of the ops are known.
  std::optional<Finding> other_course_;
  Renames renames_;
  /// Of all suspects so far, and of the causes among them.
  std::set<Origin> examined_;
  std::set<Origin> reported_;
};

}  // namespace lockstep::parity
