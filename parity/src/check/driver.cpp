#include "check/driver.hpp"

#include <algorithm>

#include "check/selection.hpp"
#include "diagnosis/health.hpp"

namespace lockstep::parity {
namespace {

/// A name that is missing or a value that is not finite needs no shared state to be a divergence.
bool is_broken(const Comparison& comparison) {
  return std::ranges::any_of(comparison.gaps(),
                             [](const Gap& gap) { return gap.remark.kind != Remark::Kind::distance; });
}

class Check {
 public:
  Check(Sides& sides, const Pairing& pairing)
      : sides_(sides), pairing_(pairing), selector_(pairing.ignore), history_(pairing.require) {}

  CheckResult run() {
    while (const std::optional<PairedTurns> turns = sides_.next(!diverged_)) take(*turns);
    if (parted_after_ && !diverged_) diagnosis_.notes.emplace_back(note::StatesParted{*parted_after_});
    for (const Which side : both_sides) {
      health_[side].report_to(diagnosis_.symptoms, side);
      sides_.finish(side, diagnosis_);
    }
    selector_.add_notes(diagnosis_.notes);
    CheckResult result{history_.finish(), history_.first_gaps(), std::move(diagnosis_), rule_, pairing_};
    sides_.note_extent(result.report);
    result.report.interrupted = sides_.interrupted();
    result.report.left = sides_.summary(Which::left);
    result.report.right = sides_.summary(Which::right);
    return result;
  }

 private:
  void take(const PairedTurns& paired) {
    const auto& [turns, leader, shared, same_bits, is_watched] = paired;
    const auto& [left, right] = turns;
    if (left.is_tail && diverged_) return;
    const StepPair step{left, right, leader, shared, same_bits, selector_.of(left, right, same_bits)};
    Comparison comparison(left.after, right.after, step.selection, step[step.leader].before);
    if (history_.empty() && !is_watched) set_order(step);

    const bool was_diverged = diverged_;
    if (!same_bits && (left.parted || right.parted) && !parted_after_) parted_after_ = left.step - 1;
    bool judged = !is_watched && (same_bits || shared || (!diverged_ && !parted_after_));
    if (!judged && !is_watched && !diverged_ && is_broken(comparison)) {
      comparison.excuse([](const Gap& /*gap*/) { return 0; });
      judged = true;
    }
    if (judged) judge(step, comparison);
    if (was_diverged) sides_.follow_up(step, diagnosis_);

    if (left.is_tail) {
      history_.amend(step, comparison);
    } else {
      history_.add(step, {sides_.curves(Which::left, left, comparison), sides_.curves(Which::right, right, comparison)},
                   comparison, judged);
    }
    for (Finding& finding : diagnosis_.findings) {
      if (finding.step == 0) finding.step = was_diverged ? left.step : history_.first_step().value_or(left.step);
    }
    for (const Which side : both_sides) {
      health_[side].watch(step[side], comparison, side,
                          [&](const Key& key) { return sides_.origin_of_non_finite(side, step[side], key); });
    }
  }

  void judge(const StepPair& step, Comparison& comparison) {
    Tolerance tolerance(step);
    rule_ = std::max(rule_, tolerance.judge(comparison));
    sides_.inspect(tolerance, comparison, diverged_, diagnosis_);
    if (diverged_ || !pairing_.agree(comparison.diverged())) return;

    diverged_ = true;
    set_order(step);
    sides_.explain(tolerance, comparison, diagnosis_);
  }

  /// By the side with more results, and then by the other.
  void set_order(const StepPair& step) {
    const Which fuller = step.right.after.size() > step.left.after.size() ? Which::right : Which::left;
    FlowOrder order = sides_.order(fuller, step[fuller]);
    if (order.results.size() < step[fuller].after.size()) {
      FlowOrder other = sides_.order(opposite(fuller), step[opposite(fuller)]);
      order.results.merge(other.results);
      order.layers.merge(other.layers);
    }
    history_.set_order(std::move(order));
  }

  Sides& sides_;
  const Pairing& pairing_;
  Selector selector_;
  History history_;
  Both<Health> health_;
  Diagnosis diagnosis_;
  Rule rule_ = Rule::bits;
  bool diverged_ = false;
  std::optional<std::int64_t> parted_after_;
};

}  // namespace

CheckResult check_sides(Sides& sides, const Pairing& pairing) { return Check(sides, pairing).run(); }

}  // namespace lockstep::parity
