#include "check/selection.hpp"

#include "compare/outputs.hpp"

namespace lockstep::parity {
namespace {

/// Batches are not results, and count only if they differ.
bool is_other_input(const Key& key, const Values& left, const Values& right) {
  const Tensor* ours = find(left, key);
  const Tensor* theirs = find(right, key);
  if (ours == nullptr || theirs == nullptr || same_values(*ours, *theirs)) return false;
  const double largest = largest_magnitude(*ours);
  return ours->shape() != theirs->shape() || !std::isfinite(largest) ||
         distance(*ours, *theirs).largest > ulp * largest;
}

}  // namespace

Selection Selector::of(const Turn& left, const Turn& right, bool everything) {
  const bool partial = !left.record.empty() || !right.record.empty();
  if (partial) {
    for (const auto& [key, tensor] : left.after) groups_.left.insert(key.group);
    for (const auto& [key, tensor] : right.after) groups_.right.insert(key.group);
  }
  return [this, &left, &right, everything, partial](const Key& key) {
    if (partial && !(groups_.left.contains(key.group) && groups_.right.contains(key.group))) return false;
    if (left.incomparable.contains(key) || right.incomparable.contains(key) || matches(ignored_, key)) return false;
    if (key.group == Group::input) return is_other_input(key, left.after, right.after);
    if (key.group == Group::output) return left.shadow || is_comparable_output(key, left.after, right.after);
    return everything ? key.group != Group::other : is_standard(key);
  };
}

void Selector::add_notes(std::vector<Note>& notes) const {
  for (const Group group : standard_groups) {
    if (groups_.left.contains(group) != groups_.right.contains(group))
      notes.emplace_back(note::GroupLacking{group, groups_.left.contains(group) ? Which::right : Which::left});
  }
  if (!ignored_.empty()) notes.emplace_back(note::Ignored{{ignored_.begin(), ignored_.end()}});
}

}  // namespace lockstep::parity
