#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "faults/exam/oracle.hpp"
#include "faults/exam/scoring.hpp"
#include "faults/exam/trial.hpp"

namespace lockstep::faults {
namespace {

using parity::CauseKind;

constexpr int kind_count = static_cast<int>(CauseKind::initial_state) + 1;
constexpr std::int64_t latest_onset = 8;

/// The standard's distributions differ between libraries; its engines do not.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  double share() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  bool chance(double probability) { return share() < probability; }

 private:
  std::mt19937_64 engine_;
};

/// A cause at one of two such places could not be told from a cause at the other.
bool overlap(const Place& first, const Place& second) {
  const auto covers = [](const Place& outer, const Place& inner) {
    return !outer.layer.empty() && (is_within(inner.layer, outer.layer) || is_within(inner.scope, outer.layer));
  };
  return (first.line == second.line && first.scope == second.scope) || covers(first, second) || covers(second, first);
}

bool is_free(const Trial& trial, const Place& place) {
  return std::ranges::all_of(trial.versions, [&](const Version& version) {
    return std::ranges::none_of(version.edits, [&](const Edit& edit) { return overlap(edit.place, place); });
  });
}

/// Picks a change first and a place second, so that changes with many places do not crowd out the others.
std::optional<Edit> pick(const Trial& trial, std::optional<CauseKind> kind, std::int64_t onset, Dice& dice) {
  std::map<std::string_view, Edits> by_change;
  for (const Edit& edit : catalogue(*trial.specimen)) {
    const bool in_time = onset == 1 || edit.change.timing != Timing::fixed;
    if (edit.change.kind == kind && in_time && is_free(trial, edit.place)) by_change[edit.change.name].push_back(edit);
  }
  // Only the first step is open to a wrong option, so there they get the larger share.
  const auto is_option = [](const auto& entry) { return entry.second[0].change.timing == Timing::fixed; };
  if (kind && std::ranges::any_of(by_change, is_option) && dice.chance(0.7))
    std::erase_if(by_change, std::not_fn(is_option));
  if (by_change.empty()) return std::nullopt;
  const Edits& places = std::next(by_change.begin(), dice.below(by_change.size()))->second;
  Edit edit = places[dice.below(places.size())];
  // Noise from the host is there from the start, and goes stale at step 2.
  edit.from_step = edit.change.timing == Timing::captured && edit.change.name.starts_with("noise") ? 1 : onset;
  edit.size = 0.001 * std::pow(500, dice.share());
  if (dice.chance(0.5)) edit.size = -edit.size;
  edit.variant = static_cast<unsigned>(dice.below(12));
  return edit;
}

Trial draw_sides(const Specimen& specimen, double same_dtype, Dice& dice) {
  Trial trial{.seed = static_cast<std::uint64_t>(dice.below(1'000'000)), .specimen = &specimen};
  for (parity::Side& side : trial.sides) side.mode = dice.chance(0.5) ? Mode::eager : Mode::graph;
  if (!dice.chance(same_dtype)) {
    trial.sides.at(dice.below(2)).dtype = DType::f64;
  } else if (dice.chance(0.1)) {
    trial.sides[0].dtype = trial.sides[1].dtype = DType::f64;
  }
  return trial;
}

void add_forms(Trial& trial, int count, Dice& dice) {
  for (int index = 0; index < count; ++index) {
    if (const auto form = pick(trial, std::nullopt, 1, dice)) trial.versions.at(dice.below(2)).edits.push_back(*form);
  }
}

/// A stale trace needs one side in each mode, and the other faults on the eager side, where they cause no new trace.
void plant(Trial& trial, const std::vector<CauseKind>& kinds, Dice& dice) {
  const bool stale = std::ranges::count(kinds, CauseKind::stale_trace) > 0;
  const int eager_side = dice.below(2);
  if (stale) {
    trial.sides.at(eager_side).mode = Mode::eager;
    trial.sides.at(1 - eager_side).mode = Mode::graph;
  }
  const std::int64_t shared_onset = !stale && dice.chance(0.4) ? 1 : 2 + dice.below(latest_onset - 1);
  trial.steps = shared_onset + 2;
  for (const CauseKind kind : kinds) {
    const std::optional<Edit> fault = pick(trial, kind, shared_onset + (dice.chance(0.15) ? 1 : 0), dice);
    if (!fault) continue;
    const int side = stale ? eager_side : dice.below(2);
    trial.versions.at(side).edits.push_back(*fault);
    if (kind == CauseKind::stale_trace) trial.versions.at(1 - side).edits.push_back(*fault);
  }
}

/// Fills in what plain runs show. False if the trial cannot be scored fairly.
bool establish_effects(FaultTrial& drawn) {
  // Correct f32 runs lie up to about 1e-5 apart, and f64 runs are held to 1e-9 of a group's largest value.
  const bool all_f64 = drawn.trial.sides[0].dtype == DType::f64 && drawn.trial.sides[1].dtype == DType::f64;
  const double faintest = all_f64 ? 1e-5 : 1e-4;
  const Edits faults = faults_of(drawn.trial);
  if (faults.empty()) return false;
  const std::vector<double> together = plain_gaps(with_only(drawn.trial, faults), 0);
  if (together.back() < faintest) return false;
  drawn.first_step = std::ssize(together);

  Trial until_then = drawn.trial;
  until_then.steps = drawn.first_step;
  for (const Edit& fault : faults) {
    const double effect = faults.size() == 1 ? together.back() : plain_gaps(with_only(until_then, {fault}), 0).back();
    if (effect == 0) continue;
    if (effect < faintest) return false;
    drawn.effective.push_back(fault);
    drawn.effects.push_back(effect);
  }
  return !drawn.effective.empty();
}

bool offers(const Specimen& specimen, CauseKind kind) {
  return std::ranges::any_of(catalogue(specimen), [&](const Edit& edit) { return edit.change.kind == kind; });
}

}  // namespace

FaultTrial draw_faults(std::uint64_t seed, Specimens models) {
  Dice dice(2 * seed);
  const auto first_kind = static_cast<CauseKind>(seed % kind_count);
  const Specimen* specimen = &models[seed % models.size()];
  while (!offers(*specimen, first_kind)) specimen = &models[dice.below(models.size())];

  for (int put_aside = 0;; ++put_aside) {
    FaultTrial drawn{.trial = draw_sides(*specimen, 0.9, dice), .put_aside = put_aside};
    std::vector<CauseKind> kinds{first_kind};
    while (kinds.size() < 3 && dice.chance(0.45)) kinds.push_back(static_cast<CauseKind>(dice.below(kind_count)));
    plant(drawn.trial, kinds, dice);
    if (dice.chance(0.35)) add_forms(drawn.trial, 1 + dice.below(2), dice);
    drawn.trial.versions[1].shifted_lines = dice.chance(0.4);
    try {
      if (establish_effects(drawn)) return drawn;
    } catch (const Error&) {
      // A wrong argument can cut off what `grad` is asked for. Such a program does not run, with or without a checker.
      continue;
    }
  }
}

Trial draw_correct_pair(std::uint64_t seed, Specimens models) {
  Dice dice(2 * seed + 1);
  Trial trial = draw_sides(models[seed % models.size()], 0.7, dice);
  trial.steps = 20;
  add_forms(trial, trial.sides[0].dtype == trial.sides[1].dtype ? 1 + dice.below(6) : dice.below(4), dice);
  trial.versions[1].shifted_lines = dice.chance(0.4);
  return trial;
}

}  // namespace lockstep::faults
