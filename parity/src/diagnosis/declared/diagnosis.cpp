#include "diagnosis/declared/diagnosis.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::parity::declared {
namespace {

constexpr std::size_t most_unmatched = 8;
constexpr std::size_t most_candidates = 3;

/// The share of adjacent letters that two names have in common.
double likeness(const std::string& name, const std::string& other) {
  double shared = 0;
  for (std::size_t index = 0; index + 1 < name.size(); ++index) {
    if (other.find(name.substr(index, 2)) != std::string::npos) ++shared;
  }
  return shared / static_cast<double>(name.size() + other.size());
}

/// The names of `other` that `own` lacks and that could be meant by `key`: one shape first, then the most alike.
std::vector<std::string> candidates(const Key& key, const Values& own, const Values& other) {
  std::set<std::pair<double, std::string>> ranked;
  for (const auto& [candidate, tensor] : only(other, key.group)) {
    const double closeness = likeness(key.path, candidate.path) + (tensor.shape() == own.at(key).shape() ? 1 : 0);
    if (!own.contains(candidate)) ranked.emplace(-closeness, to_string(candidate));
  }
  std::vector<std::string> names;
  for (auto next = ranked.begin(); next != ranked.end() && names.size() < most_candidates; ++next)
    names.push_back(next->second);
  return names;
}

void examine_names(Divergence& divergence) {
  const Values& left = divergence.left.after;
  const Values& right = divergence.right.after;
  for (const Key& key : divergence.diverged) {
    const bool on_left = left.contains(key);
    const bool named_by_user = key.group == Group::param || key.group == Group::state || key.group == Group::loss;
    if (on_left == right.contains(key) || !named_by_user || divergence.found.findings.size() >= most_unmatched)
      continue;
    divergence.add({.kind = Declared::Kind::name,
                    .values = {{"", on_left ? 1.0 : 0.0}, {"", on_left ? 0.0 : 1.0}},
                    .names = on_left ? candidates(key, left, right) : candidates(key, right, left)},
                   to_string(key), {});
  }
}

/// Not a number unless both have the same size.
double rms_apart(const Numbers& left, const Numbers& right) {
  if (left.empty() || left.size() != right.size()) return std::nan("");
  double sum = 0;
  for (std::size_t index = 0; index < left.size(); ++index)
    sum += (left[index] - right[index]) * (left[index] - right[index]);
  return std::sqrt(sum / static_cast<double>(left.size()));
}

}  // namespace

bool Divergence::in(Group group) const {
  const auto first = diverged.lower_bound({group});
  return first != diverged.end() && first->group == group;
}

void Divergence::add(Declared what, const std::string& site, Both<Source> sources, bool confirmed) {
  what.frameworks = {left.framework, right.framework};
  auto same = std::ranges::find_if(found.findings,
                                   [&](const Finding& other) { return std::get<Declared>(other.what) == what; });
  if (same == found.findings.end()) same = found.findings.insert(same, {std::move(what), site, sources, Which::right});
  same->confirmed = same->confirmed || confirmed;
  same->other_sites.push_back(site);
}

Declared setting_of(const std::string& owner, const std::string& name, const Settings& left, const Settings& right) {
  return {Declared::Kind::setting, owner, name, {setting(left, name), setting(right, name)}};
}

Numbers numbers_of(const Values& tensors, const Key& key) {
  const Tensor* tensor = find(tensors, key);
  return tensor == nullptr ? Numbers{} : tensor->to_vector();
}

bool decides(const Numbers& recorded, const Numbers& expected, const Numbers& otherwise) {
  constexpr double margin = 5;
  return margin * rms_apart(recorded, expected) < rms_apart(recorded, otherwise);
}

void diagnose(const Side& left, const Side& right, const Comparison& comparison, Diagnosis& diagnosis) {
  diagnosis.recomputed = true;
  diagnosis.complete = false;
  Divergence divergence{left, right, {}, diagnosis};
  for (const Gap& gap : comparison.gaps()) {
    if (gap.remark.kind == Remark::Kind::replaced) {
      divergence.add({gap.key.group == Group::input ? Declared::Kind::replaced_batch : Declared::Kind::replaced_state},
                     layer_of(gap.key), {}, true);
    } else if (gap.diverged()) {
      divergence.diverged.insert(gap.key);
    }
  }
  if (left.says.unreadable || right.says.unreadable) diagnosis.notes.emplace_back(note::Hint::unreadable_declarations);
  examine_names(divergence);
  examine_layers(divergence);
  examine_statistics(divergence);
  examine_updates(divergence);
}

}  // namespace lockstep::parity::declared
