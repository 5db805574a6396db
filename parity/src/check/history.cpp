#include "check/history.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

constexpr std::size_t most_columns = 200;
constexpr double missing = std::numeric_limits<double>::quiet_NaN();

/// Of each tensor that either side has in the group.
std::map<Key, Both<double>> means_in(Group group, const Both<Values>& values) {
  std::map<Key, Both<double>> means;
  for (const Which side : both_sides) {
    for (const auto& [key, tensor] : only(values[side], group))
      means.try_emplace(key, Both<double>{missing, missing}).first->second[side] = mean_of(tensor);
  }
  return means;
}

template <class Name>
std::int64_t rank_in(const std::map<Name, std::int64_t>& ranks, const Name& name) {
  const auto found = ranks.find(name);
  return found == ranks.end() ? std::numeric_limits<std::int64_t>::max() : found->second;
}

}  // namespace

History::History(const std::vector<std::string>& required) {
  for (const std::string& name : required) {
    const std::optional<Group> group = group_named(name);
    if (!group)
      throw Error(text("there is no group \"", detail::printable(name),
                       "\" to require; there are: ", detail::join(standard_groups)));
    required_.push_back(*group);
  }
}

void History::add(const StepPair& step, const Both<Values>& curves, const Comparison& comparison, bool judged) {
  ++report_.steps;
  report_.curve_steps.push_back(step.left.step);
  add_losses(curves);
  const bool diverges_here = judged && !report_.first && comparison.diverged();
  report_.judged_steps += judged ? 1 : 0;
  if (judged) add_verdicts(step, comparison);
  if ((step.left.step - report_.curve_steps.front()) % stride_ == 0 || diverges_here)
    add_column({step.left.step, diverges_here}, curves, comparison, judged);
}

void History::add_losses(const Both<Values>& curves) {
  const std::size_t steps = report_.curve_steps.size();
  const auto means = means_in(Group::loss, curves);
  for (const auto& [key, mean] : means) losses_.try_emplace(key, Curve{path_of(key)});
  for (auto& [key, curve] : losses_) {
    curve.left.resize(steps, missing);
    curve.right.resize(steps, missing);
    if (!means.contains(key)) continue;
    curve.left.back() = means.at(key).left;
    curve.right.back() = means.at(key).right;
  }
}

void History::add_verdicts(const StepPair& step, const Comparison& comparison) {
  report_.verdict = std::max(report_.verdict, comparison.verdict());
  std::map<Group, std::int64_t> compared;
  for (const Gap& gap : comparison.gaps()) {
    GroupSummary& summary = groups_[gap.key.group];
    if (gap.on_both_sides()) summary.compared = std::max(summary.compared, ++compared[gap.key.group]);
    summary.verdict = std::max(summary.verdict, gap.verdict);
    if (gap.largest_in_group > 0)
      summary.largest_relative = std::max(summary.largest_relative, gap.largest / gap.largest_in_group);
    if (report_.first || !gap.diverged()) continue;
    ++summary.diverged;
    first_gaps_.push_back(gap);
  }
  if (report_.first || first_gaps_.empty()) return;
  std::ranges::stable_sort(first_gaps_, {}, [&](const Gap& gap) {
    return std::pair(gap.remark.kind != Remark::Kind::first_values, rank_in(order_.results, gap.key));
  });
  const Key& key = first_gaps_.front().key;
  const Turn& turn = step.left.after.contains(key) ? step.left : step.right;
  report_.first = {turn.steps.contains(key) ? turn.steps.at(key) : turn.step, to_string(key)};
}

void History::add_column(Column column, const Both<Values>& curves, const Comparison& comparison, bool judged) {
  for (const Gap& gap : comparison.gaps()) {
    if (!is_standard(gap.key) && gap.key.group != Group::output) continue;
    Cell& cell = column.cells[layer_of(gap.key)];
    const bool measured = gap.remark.kind == Remark::Kind::distance || gap.remark.kind == Remark::Kind::factor;
    cell.relative = std::max(cell.relative, measured ? excess_of(gap.rms, gap.magnitude) : 1);
    if (judged) cell.verdict = std::max(cell.verdict.value_or(Verdict::identical), gap.verdict);
  }
  for (const Group group : {Group::state, Group::control}) column.means.merge(means_in(group, curves));
  columns_.push_back(std::move(column));
  if (columns_.size() <= most_columns) return;
  stride_ *= 2;
  std::erase_if(columns_, [&](const Column& old) {
    return (old.step - report_.curve_steps.front()) % stride_ != 0 && !old.kept;
  });
}

void History::draw_map() {
  std::set<std::pair<std::int64_t, std::string>> layers;
  std::set<Key> charted;
  for (const Column& column : columns_) {
    report_.map_steps.push_back(column.step);
    for (const auto& [layer, cell] : column.cells) layers.emplace(rank_in(order_.layers, layer), layer);
    for (const auto& [key, means] : column.means) {
      if (key.group == Group::state || std::abs(means.left - means.right) > 1e-6 * std::abs(means.left))
        charted.insert(key);
    }
  }
  for (const auto& [rank, layer] : layers) {
    MapRow& row = report_.map.emplace_back(MapRow{layer});
    for (const Column& column : columns_) {
      const auto cell = column.cells.find(layer);
      row.relative.push_back(cell == column.cells.end() ? missing : cell->second.relative);
      row.verdicts.push_back(cell == column.cells.end() ? std::nullopt : cell->second.verdict);
    }
  }
  for (const Key& key : charted) {
    Curve& curve =
        (key.group == Group::state ? report_.statistics : report_.settings).emplace_back(Curve{path_of(key)});
    for (const Column& column : columns_) {
      const auto means = column.means.find(key);
      curve.left.push_back(means == column.means.end() ? missing : means->second.left);
      curve.right.push_back(means == column.means.end() ? missing : means->second.right);
    }
  }
}

Report History::finish() {
  const auto counts = [](const auto& entry) { return entry.second.compared > 0 && entry.first != Group::input; };
  if (!report_.first && std::ranges::none_of(groups_, counts))
    throw Error("nothing to compare: the sides have no loss, gradient or variable in common");
  for (const Group group : required_) {
    if (groups_[group].compared == 0)
      throw Error(text("the group ", group, " is required, but a side has none of it to compare"));
  }
  std::vector<Group> listed(standard_groups.begin(), standard_groups.end());
  for (const auto& [group, summary] : groups_) {
    if (!is_standard({group})) listed.push_back(group);
  }
  for (const Group group : listed) report_.groups.emplace_back(groups_[group]).name = to_string(group);
  for (auto& [key, curve] : losses_) report_.losses.push_back(std::move(curve));
  draw_map();
  return std::move(report_);
}

}  // namespace lockstep::parity
