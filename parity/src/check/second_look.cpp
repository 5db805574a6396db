#include "check/second_look.hpp"

#include <algorithm>
#include <ranges>

#include "lockstep/detail/log.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity::script {
namespace {

using NoteKind = ScriptNote::Kind;

/// Each costs about two judged steps.
constexpr std::size_t most_late_turns = 16;

/// The turn before a new one is judged with it, since its batch may have been made there.
ScriptSides::Plan plan_for(ScriptSides::Plan plan, const std::map<std::int64_t, bool>& novel) {
  plan.watch = {};
  plan.goes_on = false;
  for (const auto& [turn, had_parted] : novel) {
    if (had_parted && !plan.late.contains(turn - 1) && !plan.late.contains(turn - 2)) plan.drifted.insert(turn - 1);
    plan.late.insert({turn - 1, turn});
  }
  return plan;
}

/// Whether a side goes another way, up to this turn, once the numbers that it reads of its models are changed.
bool feeds_back(const PairSetup& setup, Which side, const std::vector<std::uint64_t>& courses, std::int64_t turn) {
  Variation variation = setup.variations[side];
  variation.scrambles = true;
  ScriptRun run(setup.versions[side], side, setup.conditions, variation);
  try {
    Script& script = run.script();
    while (script.turns() < turn && script.watch({.watch = turn + 1})) {
      if (script.digest().is_tail) continue;
      if (script.turns() > std::ssize(courses) || course_of(script.digest()) != courses[script.turns() - 1])
        return true;
    }
    return script.turns() < std::min(turn, std::ssize(courses));
  } catch (const Error& error) {
    detail::log_info(std::string("a run with other numbers fails: ") + error.what());
    return true;
  }
}

/// After drift, why a divergence may be none.
std::optional<ScriptNote> doubt_about(const PairSetup& setup, const Watched& watched, std::int64_t turn,
                                      bool has_shared_all, Diagnosis& diagnosis) {
  const std::int64_t step = turn + setup.conditions.options.skip_left;
  if (!has_shared_all) {
    // A setting differs whatever the state is.
    std::erase_if(diagnosis.findings,
                  [](const Finding& each) { return !each.confirmed() || each.as<OtherSetting>() == nullptr; });
    diagnosis.complete = false;
    if (diagnosis.findings.empty()) return ScriptNote{.kind = NoteKind::late_doubt, .number = step};
  }
  for (const Which side : both_sides) {
    if (feeds_back(setup, side, watched.courses[side], turn))
      return ScriptNote{.kind = NoteKind::fed_back, .side = side, .number = step};
  }
  return std::nullopt;
}

void take_over(CheckResult late, CheckResult& result) {
  Report& report = result.report;
  const std::int64_t judged = std::min(late.report.judged_steps, report.watched_steps);
  report.judged_steps += judged;
  report.watched_steps -= judged;
  report.verdict = std::max(report.verdict, late.report.verdict);
  report.interrupted = late.report.interrupted;
  std::ranges::move(late.diagnosis.notes, std::back_inserter(result.diagnosis.notes));
  if (!late.report.first) return;
  report.first = std::move(late.report.first);
  report.groups = std::move(late.report.groups);
  result.first_gaps = std::move(late.first_gaps);
  result.diagnosis.findings = std::move(late.diagnosis.findings);
  result.diagnosis.complete = late.diagnosis.complete;
}

}  // namespace

void stop_at(std::int64_t turn, const ScriptNote& why, CheckResult& result) {
  result.diagnosis.notes.emplace_back(why);
  result.report.watched_steps = std::max<std::int64_t>(turn - 1 - result.report.judged_steps, 0);
  result.report.cut_short = true;
}

std::int64_t take_second_look(PairSetup& setup, const Watched& watched, CheckResult& result, Chances& chances) {
  const auto taken = watched.novel | std::views::take(most_late_turns);
  std::map<std::int64_t, bool> novel;
  for (const auto& [turn, had_parted] : taken) novel.emplace(turn, had_parted);
  PairSetup late = setup;
  late.plan = plan_for(setup.plan, novel);
  const std::int64_t skip = setup.conditions.options.skip_left;
  PairRun run(late);
  CheckResult found;
  try {
    found = run.check();
  } catch (const Error& error) {
    const std::int64_t turn =
        *std::next(late.plan.late.begin(), std::min(run.sides().agreed(), std::ssize(late.plan.late) - 1));
    stop_at(turn, {.kind = NoteKind::late_doubt, .name = error.what(), .number = turn + skip}, result);
    return 0;
  }
  const std::int64_t turn =
      *std::next(late.plan.late.begin(), std::min(run.sides().agreed(), std::ssize(late.plan.late) - 1));
  const bool has_shared_all = run.sides().has_shared_all();
  chances = run[Which::right].script().step().chances;
  run.stop();
  const bool is_drifted = !late.plan.drifted.empty() && *late.plan.drifted.begin() <= turn;
  if (found.report.first && is_drifted) {
    if (const std::optional<ScriptNote> doubt = doubt_about(setup, watched, turn, has_shared_all, found.diagnosis)) {
      stop_at(turn, *doubt, result);
      return 0;
    }
  }
  if (is_drifted)
    result.diagnosis.notes.emplace_back(
        ScriptNote{.kind = NoteKind::shared_drift, .number = *late.plan.drifted.begin() + skip});
  take_over(std::move(found), result);
  if (!result.report.first) {
    const auto unjudged = watched.novel.upper_bound(novel.rbegin()->first);
    if (unjudged != watched.novel.end())
      stop_at(unjudged->first, {.kind = NoteKind::too_many_late, .number = unjudged->first + skip}, result);
    return 0;
  }
  setup.plan = plan_for(setup.plan, {{turn, is_drifted}});
  return 1;
}

}  // namespace lockstep::parity::script
