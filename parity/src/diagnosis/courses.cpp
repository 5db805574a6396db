#include "diagnosis/courses.hpp"

#include <algorithm>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

Turn steered(Turn turn, const std::vector<Decision>& decisions) {
  turn.made_trace = std::make_shared<const Trace>(turn.trace().steered(decisions));
  return turn;
}

}  // namespace

std::optional<Both<Decision>> first_parting(const Trace& left, const Trace& right) {
  std::map<std::string_view, const Decision*> on_right;
  for (const Decision& theirs : right.decisions) on_right.emplace(theirs.path, &theirs);
  for (const Decision& ours : left.decisions) {
    const auto theirs = on_right.find(ours.path);
    if (theirs != on_right.end() && theirs->second->rounds != ours.rounds) return Both<Decision>{ours, *theirs->second};
  }
  return std::nullopt;
}

std::unique_ptr<SameCourse> SameCourse::of(const StepPair& step) {
  std::optional<Both<Decision>> parting = first_parting(step.left.trace(), step.right.trace());
  try {
    return parting ? std::make_unique<SameCourse>(step, std::move(*parting)) : nullptr;
  } catch (const Error& error) {
    detail::log_info(detail::text("the right cannot be put on the left's course: ", error.what()));
    return nullptr;
  }
}

SameCourse::SameCourse(const StepPair& step, Both<Decision> first)
    : parting(std::move(first)),
      turns{steered(step.left, step.left.trace().decisions), steered(step.right, step.left.trace().decisions)},
      tolerance({turns.left, turns.right, step.leader, step.shared, step.same_bits,
                 [selection = step.selection](const Key& key) { return !is_test(key) && selection(key); }}) {}

Finding other_course(const Both<Decision>& parting, const Trace& left) {
  const Place& place = parting.left.place;
  Finding finding{
      OtherCourse{place.function, parting.left.is_branch, {parting.left.rounds, parting.right.rounds}, place.source},
      left.site_of({.place = place, .step_name = parting.left.step_name}),
      {place.source, parting.right.place.source}};
  finding.round = place.round;
  return finding;
}

bool decides_as_left(const SameCourse& course, const Alignment& alignment, const std::vector<Edit>& edits) {
  const auto& [ours, theirs] = course.parting;
  const std::int64_t done = std::min(ours.rounds, theirs.rounds);
  const Key key = test_key(ours.path, done);
  const Turn& right = course.turns.right;
  try {
    const Values tests = right.replayer->replay(splice(alignment, edits), {.dtype = right.precision.dtype,
                                                                           .gradients = course.tolerance.gradients(),
                                                                           .wanted = std::set{key},
                                                                           .whole = true});
    return tests.contains(key) && (tests.at(key).item() != 0) == (ours.rounds > done);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::parity
