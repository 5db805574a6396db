#include "check/run_sides.hpp"

#include <algorithm>

namespace lockstep::parity {
namespace {

bool is_traced(const StepPair& step) { return step.left.replayer != nullptr && step.right.replayer != nullptr; }

/// Whether the sides part at a branch or loop though they have the same ops, and one has bf16 products. A replay goes
/// the way that its side went, so their noise does not show what a round more or less does.
bool bf16_tips_course(const StepPair& step) {
  if (!has_bf16(step.left.trace()) && !has_bf16(step.right.trace())) return false;
  const std::unique_ptr<SameCourse> course = SameCourse::of(step);
  return course && !traces_differ(course->tolerance.step());
}

}  // namespace

std::optional<PairedTurns> RunSides::next(bool together) {
  interrupted_ =
      taken_ > 0 && pairing_.progress && !pairing_.progress(taken_, pairing_.steps) && taken_ < pairing_.steps;
  if (interrupted_ || taken_ == pairing_.steps) return std::nullopt;
  const bool shared =
      pairing_.sharing == Sharing::always || (pairing_.sharing == Sharing::until_divergence && together);
  const bool once = pairing_.sharing == Sharing::first_state;
  const bool same_state = once && together && taken_ > 0;
  const Which second = opposite(pairing_.leader);
  std::optional<Turn> led = runs_[pairing_.leader]->step({.same_state = same_state});
  std::optional<Turn> followed =
      led ? runs_[second]->step({&*led, shared || (once && taken_ == 0), shared, same_state}) : std::nullopt;
  if (!followed && taken_ == 0) throw Error("nothing to compare: a side ended before its first step");
  if (!followed) return std::nullopt;
  ++taken_;
  if (same_state && led->before.size() < followed->before.size()) led->before.merge(shared_state(followed->before));
  if (same_state && followed->before.size() < led->before.size()) followed->before.merge(shared_state(led->before));

  PairedTurns step{.leader = pairing_.leader,
                   .shared = shared,
                   .same_bits = once || (!led->conditions.empty() && led->conditions == followed->conditions)};
  step.turns[pairing_.leader] = std::move(*led);
  step.turns[second] = std::move(*followed);
  return step;
}

void RunSides::inspect(Tolerance& tolerance, Comparison& comparison, bool has_diverged, Diagnosis& diagnosis) {
  const StepPair& step = tolerance.step();
  if (is_traced(step) && tolerance.rule() == Rule::noise && comparison.diverged() && bf16_tips_course(step))
    tolerance.excuse_as_half(comparison);
  if (is_traced(step) && pairing_.look_under_noise && tolerance.rule() == Rule::noise &&
      comparison.verdict() == Verdict::rounding) {
    // A round more that changes no more than rounding does is no fault.
    const std::unique_ptr<SameCourse> course = SameCourse::of(step);
    Tolerance& alike = course ? course->tolerance : tolerance;
    if (traces_differ(alike.step())) alike.look_under_noise(comparison);
  }
  if (is_traced(step) && tolerance.rule() == Rule::noise && !has_diverged)
    find_ruined_products(step, comparison, diagnosis);
  if (!has_diverged) compare_first_values(step, comparison, diagnosis);
  for (const Which side : both_sides) examiners_[side]->inspect(step[side], comparison, diagnosis);
}

void RunSides::find_ruined_products(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) {
  for (const Which side : both_sides) {
    std::vector<Finding> found;
    try {
      if (step[side].precision.dtype == DType::f32) found = ruined_[side].find(step, side);
    } catch (const Error& error) {
      diagnosis.notes.emplace_back(note::ReplayFailed{error.what()});
    }
    if (found.empty()) continue;
    const Group group = found.front().as<Rounding>()->of_outputs ? Group::loss : Group::grad;
    const Gap* worst = nullptr;
    for (const Gap& gap : comparison.gaps()) {
      if (gap.key.group == group && (worst == nullptr || gap.rms > worst->rms)) worst = &gap;
    }
    if (worst == nullptr) continue;
    comparison.condemn(worst->key, {Remark::Kind::spoiled_by_rounding});
    std::ranges::move(found, std::back_inserter(diagnosis.findings));
  }
}

/// Sharing a state must not hide that the sides would have started apart.
void RunSides::compare_first_values(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) const {
  const Which second = opposite(step.leader);
  const bool is_fault = !pairing_.one_program && pairing_.sharing == Sharing::until_divergence;
  note::Replaced replaced{second};
  for (const auto& [key, own] : step[second].replaced) {
    if (comparison.find(key) == nullptr) continue;
    if (is_fault) comparison.condemn(key, {Remark::Kind::first_values});
    replaced.keys.insert(key);
  }
  if (!is_fault && !replaced.keys.empty()) diagnosis.notes.emplace_back(std::move(replaced));
}

void RunSides::explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) {
  if (is_traced(tolerance.step())) search_.explain(tolerance, comparison, diagnosis);
  for (const Which side : both_sides) examiners_[side]->explain(side, comparison, tolerance, diagnosis);
}

void RunSides::follow_up(const StepPair& step, Diagnosis& diagnosis) {
  if (pairing_.sharing != Sharing::nothing) search_.follow_up(step, diagnosis);
}

CheckResult check_runs(Run& left, Run& right, const Pairing& pairing) {
  RunSides sides(left, right, pairing);
  return check_sides(sides, pairing);
}

std::int64_t step_runs(Run& first, Run& second, const Pairing& pairing) {
  RunSides sides(first, second, pairing);
  std::int64_t steps = 0;
  while (sides.next(true)) ++steps;
  return steps;
}

}  // namespace lockstep::parity
