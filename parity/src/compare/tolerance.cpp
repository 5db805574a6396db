#include "compare/tolerance.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compare/bounds.hpp"
#include "compare/outputs.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

/// The less exact of the two in each respect.
Precision coarser(const StepPair& step) {
  const Precision& left = step.left.precision;
  const Precision& right = step.right.precision;
  return {left.dtype == right.dtype ? left.dtype : DType::f32, std::max(left.half_ulp, right.half_ulp),
          std::max(left.weight_half_ulp, right.weight_half_ulp)};
}

Rule rule_for(const StepPair& step) {
  if (step.same_bits) return Rule::bits;
  if (step.left.shadow && step.right.shadow) return Rule::shadow;
  if (coarser(step).half_ulp > 0) return Rule::half_bounds;
  if (coarser(step).dtype == DType::f64) return Rule::f64;
  if (step.left.replayer != nullptr || step.right.replayer != nullptr) return Rule::noise;
  return step[opposite(step.leader)].exact.empty() ? Rule::bounds : Rule::third_record;
}

/// Without shared gradients, the part of an update's difference that follows from theirs is set aside.
Gap own_part(const StepPair& step, Gap gap) {
  const bool update = gap.key.group == Group::param || gap.key.group == Group::opt;
  if (!update || step.shared || gap.rms == 0) return gap;
  const double rest = unexplained_by_gradients(gap, step);
  gap.largest *= rest / gap.rms;
  gap.rms = rest;
  return gap;
}

}  // namespace

Tolerance::Tolerance(const StepPair& step)
    : step_(step), gradients_(step.gradients()), rule_(rule_for(step)), noise_(step), shadow_noise_(step_) {}

double Tolerance::change(const Key& key) {
  const auto [place, first] = changes_.try_emplace(key);
  if (first) place->second = change_of(key, step_[step_.leader].before, step_[step_.leader].after);
  return place->second;
}

double Tolerance::excess(const Gap& gap) {
  if (gap.key.group == Group::input) return std::numeric_limits<double>::max();
  if (rule_ == Rule::f64) return excess_in_f64(gap);
  if (rule_ == Rule::shadow) return excess_of(gap.rms, shadow_noise_.allowed(gap, change(gap.key)));
  if (rule_ == Rule::half_bounds) return excess_over_half_bounds(gap, change(gap.key), coarser(step_));
  // No replay gives a layer's output.
  if (rule_ != Rule::noise || gap.key.group == Group::output)
    return excess_over_bounds(gap, change(gap.key), !step_.shared);
  return excess_of(gap.rms, std::max(noise_.allowed(gap.key), noise_margin * least_noise(gap, change(gap.key))));
}

bool Tolerance::measure_more(const Comparison& comparison) {
  if (rule_ == Rule::shadow) return shadow_noise_.measure_more(comparison.far_apart());
  noise_.cover(comparison);
  if (rule_ != Rule::noise || (noise_.tried_each_kind() && comparison.far_apart())) return false;
  try {
    return noise_.measure_more();
  } catch (const Error& error) {
    detail::log_info(detail::text("the step cannot be replayed to measure its noise: ", error.what()));
    rule_ = Rule::bounds;
    return true;
  }
}

void Tolerance::excuse(Comparison& comparison) {
  if (rule_ == Rule::bits) return;
  do {
    comparison.excuse([&](const Gap& gap) { return excess(gap); });
  } while (comparison.open() && measure_more(comparison));
}

void Tolerance::excuse_as_half(Comparison& comparison) {
  comparison.excuse([&](const Gap& gap) {
    return gap.key.group == Group::input ? HUGE_VAL
                                         : excess_over_half_bounds(gap, change(gap.key), {.half_ulp = bf16_ulp});
  });
}

Rule Tolerance::judge(Comparison& comparison) {
  if (rule_ == Rule::bits) return rule_;
  if (rule_ == Rule::shadow) {
    // Only the real runs can have the same bits.
    const bool same_bits = step_.left.shadow->checksum == step_.right.shadow->checksum;
    if (!same_bits) excuse(comparison);
    comparison.settle(same_bits);
    return rule_;
  }
  comparison.excuse([&](const Gap& whole) {
    const Gap gap = own_part(step_, whole);
    const bool has_third = rule_ == Rule::third_record && gap.key.group != Group::input;
    return has_third ? excess_over_third_record(gap, change(gap.key), step_) : excess(gap);
  });
  if (rule_ == Rule::f64) return rule_;
  if (const double share = comparison.open() ? flipped_share(step_.left.after, step_.right.after) : 0; share > 0)
    comparison.excuse([&](const Gap& gap) { return excess_over_flips(gap, share); });
  if (rule_ == Rule::noise) excuse(comparison);
  if (rule_ != Rule::noise) condemn_common_factors(comparison, step_, coarser(step_).half_ulp);

  const auto worst = std::ranges::max_element(comparison.gaps(), {}, &Gap::excess);
  if (worst != comparison.gaps().end() && worst->excess)
    detail::log_debug(detail::text(worst->key, " is furthest off, at ", *worst->excess, " of what is allowed"));
  return rule_;
}

ExactTest& Tolerance::exact() {
  if (!exact_) exact_.emplace(step_.right, gradients_, step_.selection);
  return *exact_;
}

void Tolerance::look_under_noise(Comparison& comparison) {
  try {
    const Comparison in_f64 = exact().compare(step_.left.trace());
    for (const Gap& gap : in_f64.gaps()) {
      const Gap* own = comparison.find(gap.key);
      if (gap.excess > 1 && own != nullptr && own->verdict == Verdict::rounding)
        comparison.condemn(gap.key, {}, gap.excess);
    }
  } catch (const Error& error) {
    // The noise may have needed replays of one side only. Its verdict stands.
    detail::log_info(detail::text("the step cannot be replayed in f64: ", error.what()));
  }
}

bool Tolerance::agrees(const Trace& patched) {
  if (step_.left.precision.dtype != step_.right.precision.dtype || has_bf16(patched) || has_bf16(step_.right.trace()))
    return !exact().compare(patched).diverged();
  const ReplayRequest request{.gradients = gradients_};
  const Replayer& replayer = *step_.right.replayer;
  if (target_.empty())
    target_ = rule_ == Rule::shadow ? step_.right.after : replayer.replay(step_.right.trace(), request);
  Comparison comparison = compare_replays(replayer.replay(patched, request), target_, step_.selection);
  if (comparison.verdict() == Verdict::identical) return true;
  excuse(comparison);
  return !comparison.diverged() &&
         (rule_ == Rule::f64 || rule_ == Rule::shadow || !exact().compare(patched).diverged());
}

}  // namespace lockstep::parity
