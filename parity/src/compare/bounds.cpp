#include "compare/bounds.hpp"

#include <algorithm>
#include <cmath>

#include "compare/noise.hpp"

namespace lockstep::parity {
namespace {

/// The largest difference of each element over a parameter's gradients in the step: as it is, and relative.
struct GradientGaps {
  std::vector<double> absolute;
  std::vector<double> relative;
};

std::optional<GradientGaps> gradient_gaps(const Key& parameter, std::size_t count, const StepPair& step) {
  GradientGaps gaps{std::vector<double>(count), std::vector<double>(count)};
  for (int occurrence = 1;; ++occurrence) {
    const Key key = gradient_key(parameter, occurrence);
    const Tensor* left = find(step.left.after, key);
    const Tensor* right = find(step.right.after, key);
    if (left == nullptr || right == nullptr) return occurrence == 1 ? std::nullopt : std::optional(std::move(gaps));
    const std::vector<double> ours = left->to_vector();
    const std::vector<double> theirs = right->to_vector();
    if (ours.size() != count || theirs.size() != count) return std::nullopt;
    for (std::size_t index = 0; index < count; ++index) {
      const double gap = std::abs(ours[index] - theirs[index]);
      const double size = std::max(std::abs(ours[index]), std::abs(theirs[index]));
      gaps.absolute[index] += gap * std::max(1.0, 2 * size);
      gaps.relative[index] = std::max(gaps.relative[index], excess_of(gap, size));
    }
  }
}

}  // namespace

double change_of(const Key& key, const Values& before, const Values& after) {
  const Tensor* first = find(before, key);
  const Tensor* last = find(after, key);
  if (first == nullptr || last == nullptr || first->shape() != last->shape()) return 0;
  const double change = distance(*first, *last).rms;
  return std::isfinite(change) ? change : 0;
}

double least_noise(const Gap& gap, double change) {
  const bool optimized = gap.key.group == Group::param || gap.key.group == Group::opt;
  constexpr double smallest_normal = 0x1p-126;
  return std::max({ulp / 2 * gap.magnitude, (optimized ? 0x1p-16 : 0x1p-21) * change, smallest_normal});
}

double excess_in_f64(const Gap& gap) { return excess_of(gap.largest, 1e-9 * gap.largest_in_group); }

double excess_over_bounds(const Gap& gap, double change, bool apart) {
  const Group group = gap.key.group;
  const double slack = apart ? 10 : 1;
  double allowed = noise_margin * least_noise(gap, change);
  if (group == Group::loss) allowed = slack * 1e-4 * std::max(gap.magnitude, 0.1 * gap.largest_in_group);
  if (group == Group::output) allowed = slack * 1e-4 * gap.magnitude;
  if (group == Group::state) allowed += slack * (1e-4 * change + 1e-8 * gap.largest_in_group);
  // A ReLU that flips moves a gradient by up to a few percent, and a true zero, as for a bias ahead of a batch norm, is
  // all noise.
  const double zero = gap.key.path.ends_with("/bias") ? 1e-3 : 1e-4;
  if (group == Group::grad) allowed = std::max(5e-2 * gap.magnitude, zero * gap.largest_in_group);
  return excess_of(gap.rms, allowed);
}

double excess_over_flips(const Gap& gap, double share) {
  return gap.key.group == Group::grad ? excess_of(gap.rms, noise_margin * std::sqrt(share) * gap.magnitude) : HUGE_VAL;
}

double excess_over_half_bounds(const Gap& gap, double change, const Precision& precision) {
  const double half_ulp = precision.half_ulp;
  const Group group = gap.key.group;
  double allowed =
      noise_margin * least_noise(gap, change) + precision.weight_half_ulp * (2 * gap.magnitude + 4 * change);
  if (group == Group::loss) allowed = 4 * half_ulp * std::max(gap.magnitude, 0.1 * gap.largest_in_group);
  if (group == Group::output) allowed = 8 * half_ulp * gap.magnitude;
  if (group == Group::state) allowed += 4 * half_ulp * change;
  // The share of ReLUs that flip grows with the ulp, and their effect with its root.
  if (group == Group::grad)
    allowed = std::max(4 * std::sqrt(half_ulp) * gap.magnitude, 4 * half_ulp * gap.largest_in_group);
  return excess_of(gap.rms, allowed);
}

double excess_over_third_record(const Gap& gap, double change, const StepPair& step) {
  const bool apart = !step.shared;
  const Tensor* truth = find(step[opposite(step.leader)].exact, gap.key);
  const Tensor& left = step.left.after.at(gap.key);
  const Tensor& right = step.right.after.at(gap.key);
  const double bounded = excess_over_bounds(gap, change, apart);
  if (truth == nullptr || truth->count() != left.count()) return bounded;
  // A side that is itself in f64 shows no noise, and the other cannot vouch for its own error.
  if (left.dtype() != right.dtype()) return bounded;
  const double noise = std::min(distance(left, *truth).rms, distance(right, *truth).rms);
  // One run is a single draw of the noise, and a loss is a single number, so the floor is higher than a replay's.
  const double measured = excess_of(
      gap.rms, noise_margin * std::max(2 * noise, (gap.key.group == Group::loss ? 16 : 2) * least_noise(gap, change)));
  return gap.key.group == Group::grad || apart ? std::min(measured, bounded) : measured;
}

void condemn_common_factors(Comparison& comparison, const StepPair& step, double half_ulp) {
  // A few numbers, such as the loss's own slope, do scale all gradients. They round alike if the losses did.
  const bool same_losses = std::ranges::all_of(comparison.gaps(), [](const Gap& gap) {
    return gap.key.group != Group::loss || gap.verdict == Verdict::identical;
  });
  const double least_factor = std::max(5e-4, (same_losses ? 2 : 8) * half_ulp);
  for (const Gap& gap : comparison.gaps()) {
    if (gap.key.group != Group::grad || !gap.excusable || gap.magnitude < 1e-3 * gap.largest_in_group) continue;
    const Tensor& left = step.left.after.at(gap.key);
    const double ours = root_mean_square(left);
    const double theirs = root_mean_square(step.right.after.at(gap.key));
    // By the law of cosines: the part of the difference along the left's gradient, and the part across it.
    const double along = (theirs * theirs - ours * ours - gap.rms * gap.rms) / (2 * ours);
    const double across = std::sqrt(std::max(gap.rms * gap.rms - along * along, 0.0));
    const double excess = excess_of(std::abs(along), std::max(least_factor * ours, (half_ulp > 0 ? 2 : 10) * across));
    if (left.count() >= 8 && ours > 0 && excess > 1)
      comparison.condemn(gap.key, {Remark::Kind::factor, 1 + along / ours}, excess);
  }
}

double unexplained_by_gradients(const Gap& gap, const StepPair& step) {
  const Key& key = gap.key;
  const bool weights = key.group == Group::param;
  const std::vector<double> ours = step.left.after.at(key).to_vector();
  const std::vector<double> theirs = step.right.after.at(key).to_vector();
  const auto gradients = gradient_gaps(parameter_of(key), ours.size(), step);
  const Values& state = step[step.leader].before;
  const Tensor* before = find(state, key);
  if (!gradients || (weights && (before == nullptr || before->shape() != step.left.after.at(key).shape())))
    return gap.rms;

  const std::vector<double> start = weights ? before->to_vector() : ours;
  const double usual = std::max(change_of(key, state, step.left.after), change_of(key, state, step.right.after));
  double squares = 0;
  for (std::size_t index = 0; index < ours.size(); ++index) {
    const double moved =
        std::max({usual, std::abs(ours[index] - start[index]), std::abs(theirs[index] - start[index])});
    const double allowed = weights ? 4 * moved * gradients->relative[index] : 2 * gradients->absolute[index];
    const double rest = std::max(std::abs(ours[index] - theirs[index]) - allowed, 0.0);
    squares += rest * rest;
  }
  return std::sqrt(squares / static_cast<double>(ours.size()));
}

}  // namespace lockstep::parity
