#include "diagnosis/edits/minimise.hpp"

#include <algorithm>
#include <map>

namespace lockstep::parity::script {
namespace {

using Units = std::vector<EditSet>;

EditSet joined(EditSet all, std::span<const EditSet> units) {
  for (const EditSet& unit : units) all.insert(unit.begin(), unit.end());
  return all;
}

Units without(Units units, std::size_t place) {
  units.erase(units.begin() + static_cast<std::ptrdiff_t>(place));
  return units;
}

class Minimiser {
 public:
  Minimiser(const Groupings& groupings, const Leads& leads, const Rerun& rerun)
      : groupings_(groupings), leads_(leads), rerun_(rerun) {}

  Minimal run(std::int64_t turn) {
    EditSet all;
    for (const auto& group : groupings_.front()) all.insert(group.begin(), group.end());
    bool has_crashed = false;
    try {
      // A second fault may wait for a later turn.
      for (turn_ = turn; !found_.passes;) {
        fixed_ = joined({}, found_.causes);
        found_.candidates.clear();
        std::ranges::set_difference(all, fixed_, std::inserter(found_.candidates, found_.candidates.end()));
        outcomes_.try_emplace(fixed_, RerunOutcome{turn_ - 1});
        const Units causes = find_causes();
        if (causes.empty()) break;
        // What only keeps the earlier edits from crashing later is a part of them.
        if (has_crashed) {
          found_.causes.back() = joined(found_.causes.back(), causes);
        } else {
          found_.causes.insert(found_.causes.end(), causes.begin(), causes.end());
        }
        found_.turns.resize(found_.causes.size(), turn_);
        found_.candidates.clear();
        const RerunOutcome whole = outcome_of(joined({}, found_.causes), 0);
        found_.passes = whole.passed;
        has_crashed = whole.crashed;
        if (whole.agreed < turn_) break;
        turn_ = whole.agreed + 1;
      }
      found_.candidates.clear();
    } catch (const OutOfReruns&) {
      found_.was_cut_short = true;
    }
    found_.reruns = outcomes_;
    return found_;
  }

 private:
  RerunOutcome outcome_of(const EditSet& applied, std::int64_t turns) {
    const auto known = outcomes_.find(applied);
    const bool was_cut_short = known != outcomes_.end() && known->second.passed && !whole_.contains(applied);
    if (known != outcomes_.end() && (!was_cut_short || (turns > 0 && known->second.agreed >= turns)))
      return known->second;
    const RerunOutcome outcome = outcomes_[applied] = rerun_(applied, turns, found_.candidates.size());
    if (turns == 0) whole_.insert(applied);
    return outcome;
  }

  /// A set that may be the answer is run to the end at once, which saves a run.
  bool agrees(const EditSet& applied, bool may_be_last = false) {
    const bool is_new = !outcomes_.contains(applied);
    const RerunOutcome outcome = outcome_of(applied, may_be_last && is_new ? 0 : turn_);
    return outcome.passed || outcome.agreed >= turn_;
  }

  /// The groups of one level that have some of these edits, with the leads' first.
  Units units_of(std::size_t level, const EditSet& edits) const {
    Units units;
    for (const auto& group : groupings_[level]) {
      EditSet unit;
      std::ranges::copy_if(group, std::inserter(unit, unit.end()),
                           [&](std::size_t edit) { return edits.contains(edit); });
      if (!unit.empty()) units.push_back(std::move(unit));
    }
    std::ranges::stable_partition(units, [&](const EditSet& unit) { return has_lead(unit); });
    return units;
  }

  bool has_lead(const EditSet& unit) const {
    return std::ranges::any_of(unit, [&](std::size_t edit) { return leads_.edits.contains(edit); });
  }

  /// The shortest run of first units with which `base` agrees. All of them are taken to do so.
  std::size_t shortest_prefix(const EditSet& base, std::span<const EditSet> units, bool is_last_level) {
    const bool base_crashes = outcomes_.contains(base) && outcomes_.at(base).crashed;
    std::size_t low = 0;
    std::size_t high = units.size();
    auto middle =
        static_cast<std::size_t>(std::ranges::count_if(units, [&](const EditSet& unit) { return has_lead(unit); }));
    for (bool has_dodged = false; high - low > 1;) {
      if (middle <= low || middle >= high) middle = (low + high) / 2;
      const EditSet applied = joined(base, units.first(middle));
      const bool is_enough = agrees(applied, middle == 1 && is_last_level);
      // The cut may have gone between edits that need each other, so another is tried once.
      if (!is_enough && outcomes_.at(applied).crashed && !base_crashes && !has_dodged && high - low > 2) {
        has_dodged = true;
        middle += middle + 1 < high ? 1 : -1;
        continue;
      }
      (is_enough ? high : low) = middle;
      has_dodged = false;
      if (is_enough) narrow_candidates(applied);
    }
    return high;
  }

  void narrow_candidates(const EditSet& enough) {
    std::erase_if(found_.candidates, [&](std::size_t edit) { return !enough.contains(edit); });
  }

  /// Units with which the runs agree. Empty if not even all of them are enough.
  Units enough_of(const Units& units, bool is_last_level) {
    Units led = units;
    // The parts of groups that were needed are all leads.
    if (!outcomes_.contains(joined({}, units)))
      std::erase_if(led, [&](const EditSet& unit) { return !has_lead(unit); });
    // Where most of the leads are causes, halving would find them all, one after the other.
    if (fixed_.empty() && leads_.differences > 1 && led.size() > 1 && led.size() <= 2 * leads_.differences &&
        agrees(joined({}, led), true))
      return led;
    Units needed;
    for (std::size_t count = units.size(); count > 0;) {
      const EditSet base = joined(fixed_, needed);
      count = shortest_prefix(base, std::span(units).first(count), is_last_level);
      if (!agrees(joined(base, std::span(units).first(count)), count == 1 && is_last_level)) return {};
      needed.insert(needed.begin(), units[--count]);
      if (agrees(joined(fixed_, needed), true)) break;
    }
    // Two edits that undo each other both look needed where a cut went between them.
    for (std::size_t place = 0; needed.size() > 2 && place < needed.size(); ++place) {
      if (agrees(joined(fixed_, {&needed[place], 1}), true)) needed = {needed[place]};
    }
    return needed;
  }

  /// Of the units, those that the runs need in order to agree.
  Units needed_of(const Units& units, bool is_last_level) {
    Units needed = enough_of(units, is_last_level);
    if (needed.empty()) return {};
    narrow_candidates(joined({}, needed));
    for (std::size_t place = needed.size(); needed.size() > 1 && place-- > 0;) {
      if (!agrees(joined(fixed_, without(needed, place)), true)) continue;
      // The others have been shown to be needed only beside this one.
      needed = without(needed, place);
      place = needed.size();
    }
    narrow_candidates(joined({}, needed));
    return needed;
  }

  Units find_causes() {
    Units needed{found_.candidates};
    for (std::size_t level = 0; level < groupings_.size() && !needed.empty(); ++level) {
      const EditSet edits = joined({}, needed);
      const Units units = units_of(level, edits);
      if (level == 0 || units.size() > needed.size())
        needed = needed_of(units, units.size() == units_of(groupings_.size() - 1, edits).size());
    }
    return with_parts_joined(std::move(needed));
  }

  bool share_a_hunk(const EditSet& one, const EditSet& other) const {
    return units_of(1, joined(one, {&other, 1})).size() < units_of(1, one).size() + units_of(1, other).size();
  }

  /// An edit without which the run crashes is no fault of its own, but a part of one in its hunk, or else beside it.
  Units with_parts_joined(Units needed) const {
    const Units apart = needed;
    for (std::size_t place = needed.size(); needed.size() > 1 && place-- > 0;) {
      const auto known = outcomes_.find(joined(fixed_, without(apart, place)));
      if (known != outcomes_.end() && !known->second.crashed) continue;
      EditSet part = needed[place];
      needed = without(needed, place);
      const auto near = std::ranges::find_if(needed, [&](const EditSet& other) { return share_a_hunk(part, other); });
      (near != needed.end() ? *near : needed[place == 0 ? 0 : place - 1]).merge(part);
    }
    return needed;
  }

  const Groupings& groupings_;
  const Leads& leads_;
  const Rerun& rerun_;
  std::int64_t turn_ = 0;
  /// The causes of earlier turns.
  EditSet fixed_;
  std::map<EditSet, RerunOutcome> outcomes_;
  /// The sets that have been run to the end.
  std::set<EditSet> whole_;
  Minimal found_;
};

}  // namespace

Minimal minimise(const Groupings& groupings, const Leads& leads, std::int64_t turn, const Rerun& rerun) {
  return Minimiser(groupings, leads, rerun).run(turn);
}

}  // namespace lockstep::parity::script
