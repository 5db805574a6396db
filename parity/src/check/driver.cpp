#include "check/driver.hpp"

#include <algorithm>

#include "check/selection.hpp"
#include "diagnosis/cause_search.hpp"
#include "diagnosis/health.hpp"

namespace lockstep::parity {
namespace {

struct Steps {
  std::int64_t taken = 0;
  bool interrupted = false;
};

/// The one loop over steps. `visit` returns whether the sides are still together.
Steps take_steps(Both<Run*> runs, const Pairing& pairing,
                 const std::function<bool(Both<Turn>& turns, bool shared)>& visit) {
  const Which second = opposite(pairing.leader);
  bool together = true;
  Steps steps;
  while (steps.taken < pairing.steps && !steps.interrupted) {
    const bool shared =
        pairing.sharing == Sharing::always || (pairing.sharing == Sharing::until_divergence && together);
    const bool once = pairing.sharing == Sharing::first_state;
    const bool same_state = once && together && steps.taken > 0;
    std::optional<Turn> led = runs[pairing.leader]->step({.same_state = same_state});
    if (!led) break;
    std::optional<Turn> followed =
        runs[second]->step({&*led, shared || (once && steps.taken == 0), shared, same_state});
    if (!followed) break;
    if (same_state && led->before.size() < followed->before.size()) led->before.merge(shared_state(followed->before));
    if (same_state && followed->before.size() < led->before.size()) followed->before.merge(shared_state(led->before));

    Both<Turn> turns;
    turns[pairing.leader] = std::move(*led);
    turns[second] = std::move(*followed);
    together = visit(turns, shared);
    ++steps.taken;
    steps.interrupted =
        pairing.progress && !pairing.progress(steps.taken, pairing.steps) && steps.taken < pairing.steps;
  }
  if (steps.taken == 0) throw Error("nothing to compare: a side ended before its first step");
  return steps;
}

/// A name that is missing or a value that is not finite needs no shared state to be a divergence.
bool is_broken(const Comparison& comparison) {
  return std::ranges::any_of(comparison.gaps(),
                             [](const Gap& gap) { return gap.remark.kind != Remark::Kind::distance; });
}

class Check {
 public:
  Check(Run& left, Run& right, const Pairing& pairing)
      : runs_{&left, &right}, pairing_(pairing), selector_(pairing.ignore), history_(pairing.require) {}

  CheckResult run() {
    const Steps steps = take_steps(runs_, pairing_, [&](Both<Turn>& turns, bool shared) {
      take(turns, shared);
      return !diverged_;
    });
    if (parted_after_ && !diverged_) diagnosis_.notes.emplace_back(note::StatesParted{*parted_after_});
    for (const Which side : both_sides) {
      health_[side].report_to(diagnosis_.symptoms, side);
      runs_[side]->finish(side, diagnosis_);
    }
    selector_.add_notes(diagnosis_.notes);
    CheckResult result{history_.finish(), history_.first_gaps(), std::move(diagnosis_), rule_, pairing_};
    result.report.interrupted = steps.interrupted;
    result.report.left = runs_.left->summary();
    result.report.right = runs_.right->summary();
    return result;
  }

 private:
  void take(const Both<Turn>& turns, bool shared) {
    const auto& [left, right] = turns;
    const bool same_bits =
        pairing_.sharing == Sharing::first_state || (!left.conditions.empty() && left.conditions == right.conditions);
    const StepPair step{left, right, pairing_.leader, shared, same_bits, selector_.of(left, right, same_bits)};
    Comparison comparison(left.after, right.after, step.selection, step[step.leader].before);
    if (history_.empty()) set_order(step);

    const bool was_diverged = diverged_;
    if (!same_bits && (left.parted || right.parted) && !parted_after_) parted_after_ = left.step - 1;
    bool judged = same_bits || shared || (!diverged_ && !parted_after_);
    if (!judged && !diverged_ && is_broken(comparison)) {
      comparison.excuse([](const Gap& /*gap*/) { return 0; });
      judged = true;
    }
    if (judged) judge(step, comparison);
    if (was_diverged && pairing_.sharing != Sharing::nothing) search_.follow_up(step, diagnosis_);

    history_.add(step, {runs_.left->free_results(left, comparison), runs_.right->free_results(right, comparison)},
                 comparison, judged);
    for (Finding& finding : diagnosis_.findings) {
      if (finding.step == 0) finding.step = was_diverged ? left.step : history_.first_step().value_or(left.step);
    }
    for (const Which side : both_sides) {
      health_[side].watch(step[side], comparison, side,
                          [&](const Key& key) { return runs_[side]->origin_of_non_finite(step[side], key); });
    }
  }

  void judge(const StepPair& step, Comparison& comparison) {
    Tolerance tolerance(step);
    const Rule rule = tolerance.judge(comparison);
    rule_ = std::max(rule_, rule);
    // Shadows are searched by value, which their sides ask for.
    const bool traced = step.left.replayer != nullptr && step.right.replayer != nullptr && rule != Rule::shadow;
    if (traced && pairing_.look_under_noise && rule == Rule::noise && comparison.verdict() == Verdict::rounding &&
        traces_differ(step))
      tolerance.look_under_noise(comparison);
    if (!diverged_) compare_first_values(step, comparison);
    for (const Which side : both_sides) runs_[side]->inspect(step[side], comparison, diagnosis_);
    if (diverged_ || !pairing_.agree(comparison.diverged())) return;

    diverged_ = true;
    set_order(step);
    if (traced) search_.explain(tolerance, comparison, diagnosis_);
    for (const Which side : both_sides) runs_[side]->explain(side, comparison, tolerance, diagnosis_);
  }

  /// Sharing a state must not hide that the sides would have started apart.
  void compare_first_values(const StepPair& step, Comparison& comparison) {
    const Which second = opposite(step.leader);
    const bool is_fault = !pairing_.one_program && pairing_.sharing == Sharing::until_divergence;
    note::Replaced replaced{second};
    for (const auto& [key, own] : step[second].replaced) {
      if (comparison.find(key) == nullptr) continue;
      if (is_fault) comparison.condemn(key, {Remark::Kind::first_values});
      replaced.keys.insert(key);
    }
    if (!is_fault && !replaced.keys.empty()) diagnosis_.notes.emplace_back(std::move(replaced));
  }

  /// By the side with more results, and then by the other.
  void set_order(const StepPair& step) {
    const Which fuller = step.right.after.size() > step.left.after.size() ? Which::right : Which::left;
    FlowOrder order = runs_[fuller]->order(step[fuller]);
    if (order.results.size() < step[fuller].after.size()) {
      FlowOrder other = runs_[opposite(fuller)]->order(step[opposite(fuller)]);
      order.results.merge(other.results);
      order.layers.merge(other.layers);
    }
    history_.set_order(std::move(order));
  }

  Both<Run*> runs_;
  const Pairing& pairing_;
  Selector selector_;
  History history_;
  Both<Health> health_;
  CauseSearch search_;
  Diagnosis diagnosis_;
  Rule rule_ = Rule::bits;
  bool diverged_ = false;
  std::optional<std::int64_t> parted_after_;
};

}  // namespace

CheckResult check_runs(Run& left, Run& right, const Pairing& pairing) { return Check(left, right, pairing).run(); }

std::int64_t step_runs(Run& first, Run& second, const Pairing& pairing) {
  return take_steps({&first, &second}, pairing, [](Both<Turn>& /*turns*/, bool /*shared*/) { return true; }).taken;
}

}  // namespace lockstep::parity
