#include "compare/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lockstep::parity {
namespace {

Gap one_sided(const Key& key, const Tensor& tensor, Which side) {
  Gap gap{.key = key, .remark = {side == Which::left ? Remark::Kind::only_left : Remark::Kind::only_right}};
  gap.largest_value[side] = largest_magnitude(tensor);
  return gap;
}

Gap measure(const Key& key, const Tensor& left, const Tensor& right) {
  Gap gap{key};
  const bool equal = same_bits(left, right);
  gap.largest_value.left = largest_magnitude(left);
  gap.largest_value.right = equal ? gap.largest_value.left : largest_magnitude(right);
  const bool one_number = left.count() == 1 && right.count() == 1 && key.group == Group::loss;
  if (left.shape() != right.shape() && !one_number) {
    gap.remark = {.kind = Remark::Kind::shapes, .shapes = {left.shape(), right.shape()}};
  } else if (!std::isfinite(gap.largest_value.left) || !std::isfinite(gap.largest_value.right)) {
    gap.remark = {Remark::Kind::not_finite};
  } else if (equal) {
    gap.verdict = Verdict::identical;
  } else {
    const Distance apart = distance(left, right);
    gap.rms = apart.rms;
    gap.largest = apart.largest;
    gap.magnitude = std::max(root_mean_square(left), root_mean_square(right));
    if (apart.largest == 0 && left.type() != right.type()) gap.verdict = Verdict::identical;
    gap.excusable = gap.diverged() && is_floating(left.dtype()) && is_floating(right.dtype());
  }
  return gap;
}

Gap measure_beside_masks(const Key& key, const Tensor& left, const Tensor& right, const Values& before) {
  Gap gap = measure(key, left, right);
  const Tensor* earlier = find(before, key);
  const bool may_mask = key.group == Group::input || key.group == Group::output || earlier != nullptr;
  if (gap.remark.kind != Remark::Kind::not_finite || !may_mask || !is_floating(left.dtype()) ||
      !is_floating(right.dtype()))
    return gap;
  if (earlier != nullptr && !same_values(*earlier, left) && !same_values(*earlier, right)) return gap;
  const auto unmasked = [](const Tensor& own, const std::vector<double>& other) {
    return mapped(own, own.dtype(), [&](double value, std::size_t index) {
      return std::isinf(value) && value == other[index] ? 0 : value;
    });
  };
  return measure(key, unmasked(left, right.to_vector()), unmasked(right, left.to_vector()));
}

}  // namespace

Comparison::Comparison(const Values& left, const Values& right, const Selection& selection, const Values& before) {
  std::map<Group, double> largest;
  for (const auto& [key, tensor] : left) {
    if (!selection(key)) continue;
    const Tensor* other = parity::find(right, key);
    const Gap& gap = gaps_.emplace_back(other == nullptr ? one_sided(key, tensor, Which::left)
                                                         : measure_beside_masks(key, tensor, *other, before));
    const double here = std::max(gap.largest_value.left, gap.largest_value.right);
    const bool counts = other != nullptr && is_floating(tensor.dtype()) && is_floating(other->dtype());
    if (counts && std::isfinite(here)) largest[key.group] = std::max(largest[key.group], here);
  }
  const auto on_left = std::ssize(gaps_);
  for (const auto& [key, tensor] : right) {
    if (!left.contains(key) && selection(key)) gaps_.push_back(one_sided(key, tensor, Which::right));
  }
  std::ranges::inplace_merge(gaps_, gaps_.begin() + on_left, {}, &Gap::key);
  for (Gap& gap : gaps_) gap.largest_in_group = largest[gap.key.group];
}

void Comparison::excuse(const std::function<double(const Gap&)>& excess) {
  for (Gap& gap : gaps_) {
    if (!gap.excusable || !gap.diverged()) continue;
    gap.excess = std::min(excess(gap), gap.excess.value_or(HUGE_VAL));
    if (*gap.excess <= 1) gap.verdict = Verdict::rounding;
  }
}

void Comparison::condemn(const Key& key, const Remark& remark, std::optional<double> excess) {
  auto gap = std::ranges::lower_bound(gaps_, key, {}, &Gap::key);
  if (gap == gaps_.end() || gap->key != key) gap = gaps_.insert(gap, Gap{key});
  gap->excusable = false;
  gap->verdict = Verdict::diverged;
  gap->remark = remark;
  gap->excess = excess;
}

void Comparison::settle(bool same_bits) {
  for (Gap& gap : gaps_) {
    if (gap.excusable || !gap.diverged())
      gap.verdict = same_bits ? Verdict::identical : std::max(gap.verdict, Verdict::rounding);
  }
}

Verdict Comparison::verdict() const {
  Verdict worst = Verdict::identical;
  for (const Gap& gap : gaps_) worst = std::max(worst, gap.verdict);
  return worst;
}

bool Comparison::open() const {
  return std::ranges::any_of(gaps_, [](const Gap& gap) { return gap.excusable && gap.diverged(); });
}

bool Comparison::far_apart() const {
  return std::ranges::any_of(gaps_, [](const Gap& gap) { return gap.excess > 1000; });
}

const Gap* Comparison::find(const Key& key) const {
  const auto gap = std::ranges::lower_bound(gaps_, key, {}, &Gap::key);
  return gap != gaps_.end() && gap->key == key ? &*gap : nullptr;
}

Comparison compare_replays(const Values& one, const Values& other, const Selection& selection) {
  return {one, other, [&](const Key& key) {
            const Tensor* ours = find(one, key);
            const Tensor* theirs = find(other, key);
            const bool equal = ours != nullptr && theirs != nullptr && same_bits(*ours, *theirs);
            return selection(key) && (!equal || std::isfinite(largest_magnitude(*ours)));
          }};
}

double excess_of(double difference, double allowed) {
  return difference == 0 ? 0 : difference / std::max(allowed, std::numeric_limits<double>::min());
}

}  // namespace lockstep::parity
