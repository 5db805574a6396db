#include "diagnosis/script/search.hpp"

#include <algorithm>

#include "diagnosis/script/differences.hpp"
#include "diagnosis/script/port_causes.hpp"
#include "diagnosis/script/split_batch.hpp"

namespace lockstep::parity::script {
namespace {

/// Where the losses agree, a backward pass that the user wrote on one side is held against finite differences.
std::optional<Finding> refuted_rule(const Scripts& scripts, const Comparison& shadows) {
  if (std::ranges::any_of(shadows.gaps(),
                          [](const Gap& gap) { return gap.key.group == Group::loss && gap.diverged(); }))
    return std::nullopt;
  Both<std::optional<Finding>> refuted;
  for (const Which side : both_sides) {
    if (std::ranges::any_of(scripts[side].trace.nodes, [](const Node& node) { return site_of(node).custom; }))
      refuted[side] = find_wrong_gradient(*scripts.sides[side]);
  }
  if (refuted.left.has_value() == refuted.right.has_value()) return std::nullopt;
  const Which side = refuted.left ? Which::left : Which::right;
  auto& difference = std::get<ScriptDifference>(refuted[side]->what);
  // A hook is found better by its ops, since finite differences blame the op that follows it.
  const auto is_the_rule = [&](const Node& node) {
    return site_of(node).custom && innermost(site_of(node).lines) == refuted[side]->first_source;
  };
  if (!difference.owner.empty() || std::ranges::none_of(scripts[side].trace.nodes, is_the_rule)) return std::nullopt;
  difference.side = side;
  difference.is_against_other = true;
  refuted[side]->sources[opposite(side)] = {};
  return refuted[side];
}

bool search_by_value(const Scripts& scripts, Tolerance& tolerance, Diagnosis& diagnosis) {
  const ValueSearch search{
      [&](const Trace& trace) {
        return scripts.sides[&trace == &tolerance.step().left.trace() ? Which::left : Which::right]->shadow().summarise(
            trace);
      },
      [&](const Alignment& alignment, const Both<NodeValues>& values, std::vector<Change> changes) {
        return describe(scripts, alignment, values, std::move(changes));
      },
      [&](const Round& round, const Described& doubtful) { return describe_stretch(scripts, round, doubtful); }};
  const bool complete = find_causes_by_value(tolerance, search, diagnosis);
  // The search takes a replay that fails for a patch that does not fit, and must not hide a broken adapter so.
  for (const Which side : both_sides) scripts.sides[side]->shadow().run({}, {});
  return complete;
}

void withhold_unseen_lines(Diagnosis& diagnosis) {
  for (Finding& finding : diagnosis.findings) {
    const auto* difference = std::get_if<ScriptDifference>(&finding.what);
    if (difference != nullptr && finding.confirmed && difference->is_unlocated && !difference->compiled)
      finding.confirmed = diagnosis.complete = false;
  }
}

}  // namespace

void find_causes(const Scripts& scripts, std::optional<Which> original, Tolerance& tolerance, Diagnosis& diagnosis) {
  const StepPair& step = tolerance.step();
  Comparison shadows = compare_replays(step.left.after, step.right.after, step.selection);
  tolerance.judge(shadows);
  diagnosis.complete = !shadows.diverged();
  if (diagnosis.complete) return;
  try {
    if (original) {
      diagnosis.complete = find_port_causes(scripts.sides, *original, scripts.results, tolerance, diagnosis);
    } else if (std::optional<Finding> rule = refuted_rule(scripts, shadows)) {
      diagnosis.findings.push_back(std::move(*rule));
    } else if (scripts[Which::left].losses.size() == scripts[Which::right].losses.size() ||
               !explain_split(scripts, tolerance, diagnosis)) {
      diagnosis.complete = search_by_value(scripts, tolerance, diagnosis);
      withhold_unseen_lines(diagnosis);
    }
  } catch (const Error& error) {
    diagnosis.notes.emplace_back(note::ReplayFailed{error.what()});
  }
}

}  // namespace lockstep::parity::script
