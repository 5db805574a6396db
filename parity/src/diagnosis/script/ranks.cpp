#include "diagnosis/script/ranks.hpp"

#include <algorithm>

#include "compare/replicas.hpp"
#include "diagnosis/script/rank_search.hpp"
#include "diagnosis/script/split_batch.hpp"

namespace lockstep::parity::script {
namespace {

/// The shapes that each rank trains.
std::multiset<std::pair<int, std::int64_t>> layout_of(const Step& step) {
  std::multiset<std::pair<int, std::int64_t>> layout;
  for (const StateTensor& tensor : step.shards) {
    if (tensor.is_parameter) layout.emplace(tensor.rank, shape_of(step.trace, tensor.after).count());
  }
  return layout;
}

bool have_other_layouts(const Scripts& scripts) {
  const auto& [left, right] = scripts.sides;
  return layout_of(left->step()) != layout_of(right->step()) ||
         left->step().losses.size() != right->step().losses.size();
}

}  // namespace

bool are_sharded_otherwise(const Scripts& scripts) {
  return (scripts[Which::left].is_sharded || scripts[Which::right].is_sharded) && have_other_layouts(scripts);
}

bool has_unpaired_results(const Scripts& scripts) {
  return std::ranges::any_of(scripts.results, [](const Result& each) {
    return each.key.group != Group::loss && (each.values.left.empty() || each.values.right.empty());
  });
}

bool needs_search_of_ranks(const Scripts& scripts) {
  const auto has_ranks = [&](Which side) { return scripts[side].ranks > 1 && !scripts[side].updates.empty(); };
  const auto drifts = [&](Which side) { return !drifting_replicas(*scripts.sides[side]).empty(); };
  return std::ranges::any_of(both_sides, has_ranks) &&
         (have_other_layouts(scripts) || std::ranges::any_of(both_sides, drifts));
}

Proposals propose_for_ranks(const Scripts& scripts, const Comparison& shadows) {
  const auto is_apart = [&](Group group) {
    return std::ranges::any_of(shadows.gaps(),
                               [&](const Gap& gap) { return gap.key.group == group && gap.diverged(); });
  };
  if (has_unpaired_results(scripts)) return {};
  if (std::optional<Proposal> update = is_apart(Group::grad) ? std::nullopt : propose_other_update(scripts, true))
    return {{*update}, true};
  for (const Which side : {Which::right, Which::left}) {
    std::vector<std::optional<Group>> goals;
    const bool has_losses = !scripts[side].losses.empty() && !scripts[opposite(side)].losses.empty();
    if (is_apart(Group::grad) && has_losses) goals.emplace_back(Group::loss);
    if (shadows.diverged()) goals.emplace_back(is_apart(Group::grad) ? Group::grad : Group::param);
    if (!shadows.diverged() && !drifting_replicas(*scripts.sides[side]).empty()) goals.emplace_back();
    for (const std::optional<Group>& goal : scripts[side].ranks > 1 ? goals : decltype(goals)()) {
      if (const std::optional<Finding> finding = search_ranks(scripts, side, goal))
        return {{{{*finding}, tried(Evidence::replay, Outcome::apart, Outcome::together)}}, goal != Group::loss};
    }
  }
  return {};
}

}  // namespace lockstep::parity::script
