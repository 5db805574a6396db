#include "report/build.hpp"

#include <algorithm>
#include <limits>

#include "lockstep/detail/text.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace {

using detail::list_some;
using detail::text;

std::string_view rule_text(Rule rule) {
  switch (rule) {
    case Rule::bits: return "the same bits";
    case Rule::f64: return "within 1e-9 of the largest value in each group";
    case Rule::shadow: return "both runs replayed in f64 agree, and each real step is its replay's, rounded";
    case Rule::noise: return "each tensor's own noise, measured from a shared state";
    case Rule::third_record: return "each tensor's distance from a run in f64; for gradients, a fixed bound";
    case Rule::bounds: return "fixed bounds for f32, since no noise could be measured";
    case Rule::half_bounds: return "fixed bounds for 16-bit floats";
  }
  return {};
}

std::string remark_text(const Remark& remark) {
  switch (remark.kind) {
    case Remark::Kind::distance: return "";
    case Remark::Kind::only_left: return "only on the left";
    case Remark::Kind::only_right: return "only on the right";
    case Remark::Kind::shapes: return text("shapes ", remark.shapes.left, " and ", remark.shapes.right);
    case Remark::Kind::not_finite: return "not finite";
    case Remark::Kind::first_values: return "other first values";
    case Remark::Kind::replaced: return "the follower's own was different";
    case Remark::Kind::factor: return text("the right's is ", rounded(remark.number, 4), " times the left's");
    case Remark::Kind::not_the_slope: return "not the slope of the loss";
    case Remark::Kind::spoiled_by_rounding: return "agrees in f64, but not in its real format";
    case Remark::Kind::other_bits: return "has other bits in each run";
    case Remark::Kind::replica_drift: return text("rank ", remark.number, " differs from rank 0");
    case Remark::Kind::other_rank: return text("the sides differ on rank ", remark.number);
  }
  return {};
}

Difference difference_of(const Gap& gap) {
  Difference difference{
      to_string(gap.key),      gap.verdict,         gap.largest, excess_of(gap.rms, gap.magnitude), gap.excess,
      remark_text(gap.remark), !gap.on_both_sides()};
  if (difference.absent || gap.remark.kind == Remark::Kind::not_finite)
    difference.largest = difference.relative = std::numeric_limits<double>::quiet_NaN();
  return difference;
}

struct NoteText {
  std::string operator()(note::Hint hint) const {
    switch (hint) {
      case note::Hint::no_optimizer_state:
        return "The updates were not compared: the record starts in mid-run and has no optimizer state.";
      case note::Hint::replicas_differ:
        return "The ranks do not hold the same bits. A variable that is written from the shard, or from a gradient "
               "that no "
               "optimizer took, needs sum_over_ranks or mean_over_ranks.";
      case note::Hint::ranks_need_means:
        return "Ranks compute what one process does only if each scalar loss is a mean over the examples, and nothing "
               "but "
               "batch norm mixes examples.";
      case note::Hint::found_in_one_process: return "The causes were found by running the same steps in one process.";
    }
    return {};
  }
  std::string operator()(const note::CheckpointLacks& note) const {
    return text("The checkpoint lacks ", list_some(note.names), ". They start from their first values.");
  }
  std::string operator()(const note::EndsFirst& note) const {
    return text("The ", note.side, " record ends first, after step ", note.step, '.');
  }
  std::string operator()(const note::StatesParted& note) const {
    return text("After step ", note.after_step,
                " rounding has parted the states, so later steps have no verdict. To judge them all, let one run "
                "follow the other.");
  }
  std::string operator()(const note::GroupLacking& note) const {
    return text("The group ", note.group, " was not compared, since the ", note.side, " side has none of it.");
  }
  std::string operator()(const note::Ignored& note) const {
    return text("Left out: ", detail::join(note.patterns), '.');
  }
  std::string operator()(const note::Replaced& note) const {
    const bool measured = note.relative > 0 && std::isfinite(note.relative);
    return text("The ", note.side, " side's own ", list_some(std::vector(note.keys.begin(), note.keys.end()), 3),
                " differed", measured ? text(" by up to ", rounded(note.relative, 2), " of their size") : "",
                ", and it was given the ", opposite(note.side), "'s in their place. The verdict does not cover that.");
  }
  std::string operator()(const ScriptNote& note) const { return text_of(note); }
  std::string operator()(const note::ReplayFailed& note) const {
    return "The step could not be replayed: " + note.error;
  }
};

/// What follows from the report's numbers. Where in the step the sides part is often half of the answer.
std::vector<std::string> observations(const CheckResult& result) {
  const auto of = [&](Group group) {
    return result.report.groups.at(std::ranges::find(standard_groups, group) - standard_groups.begin());
  };
  const auto agrees = [&](Group group) { return of(group).compared > 0 && of(group).diverged == 0; };
  const auto differs = [&](Group group) { return of(group).diverged > 0; };
  const Gap* first = result.first_gaps.empty() ? nullptr : &result.first_gaps.front();
  std::vector<std::string> notes;
  if (first != nullptr &&
      (first->remark.kind == Remark::Kind::first_values || first->remark.kind == Remark::Kind::replaced ||
       first->remark.kind == Remark::Kind::spoiled_by_rounding))
    return notes;

  if (result.rule != Rule::shadow &&
      std::ranges::any_of(result.report.groups,
                          [](const GroupSummary& group) {
                            return group.name == to_string(Group::output) && group.compared > 0 && group.diverged == 0;
                          }) &&
      differs(Group::loss))
    notes.emplace_back("Every layer's output agrees, so look at how the loss is computed.");
  const std::string agreed = agrees(Group::grad) ? "The losses and gradients agree" : "The losses agree";
  if (agrees(Group::loss) && differs(Group::grad)) {
    notes.emplace_back("The losses agree and the gradients do not.");
  } else if (agrees(Group::loss) && differs(Group::state)) {
    notes.push_back(agreed + " and the moving statistics do not.");
  } else if (agrees(Group::loss) && (differs(Group::param) || differs(Group::opt))) {
    // A script may also write weights outside its optimizer, such as their average.
    const bool may_be_other = result.rule == Rule::shadow && !differs(Group::opt);
    notes.push_back(agreed + (may_be_other ? " and the weights do not." : " and the optimizer's update does not."));
  }
  const Sharing sharing = result.pairing.sharing;
  if ((sharing == Sharing::until_divergence || sharing == Sharing::always) && differs(Group::grad) &&
      agrees(Group::param))
    notes.push_back(text("The weights agree because both sides' updates were made from the ", result.pairing.leader,
                         " side's gradients."));

  const auto scaled =
      std::ranges::find(result.first_gaps, Remark::Kind::factor, [](const Gap& gap) { return gap.remark.kind; });
  if (scaled != result.first_gaps.end()) {
    notes.push_back(text("The right's ", scaled->key, " is ", rounded(scaled->remark.number, 4),
                         " times the left's. Rounding scatters a gradient, and does not scale it."));
  } else if (result.rule == Rule::bounds && first != nullptr && first->key.group == Group::grad &&
             result.diagnosis.findings.empty()) {
    notes.emplace_back(
        "Fixed bounds cannot allow for a gradient that is ill-conditioned. To be sure, record both runs in f64.");
  }
  if ((result.rule == Rule::bounds || result.rule == Rule::third_record) && first == nullptr &&
      of(Group::grad).largest_relative > 1e-3) {
    notes.emplace_back(
        "The gradients differ by over 0.1%. A ReLU that flips can do that, but a fault of this size would pass too. "
        "To be sure, record both runs in f64.");
  }
  return notes;
}

std::string maker_text(const NonFiniteOrigin& origin) {
  if (origin.key) return text(*origin.key, ", which was not finite before the step");
  if (origin.is_constant) return "a constant";
  return text(origin.place.function, origin.place.path.empty() ? "" : " in ", origin.place.path);
}

std::string symptom_text(const Symptom& symptom) {
  if (symptom.rounding) return text_of(*symptom.rounding);
  if (symptom.kind == HealthKind::collapse)
    return text("It fell from about ", rounded(symptom.from), " to ", rounded(symptom.to),
                ", under 1% of where it began.");
  if (symptom.kind == HealthKind::vanishing_gradient)
    return text("The gradients of ", list_some(symptom.layers), " are at most ", rounded(symptom.to),
                ", too small to train.");
  if (symptom.kind == HealthKind::stale_statistics)
    return text("The moving statistics of ", symptom.layers.front(), " are read, but no step updates them.");
  if (!symptom.origin) return "It holds a NaN or an infinity.";
  const NonFiniteOrigin& origin = *symptom.origin;
  if (origin.key || origin.is_constant)
    return text("It comes from ", maker_text(origin), origin.key ? "." : " that is not finite.");
  const std::string made = text("The call of ", maker_text(origin), " made ", origin.is_nan ? "a NaN" : "an infinity");
  if (origin.infinity == nullptr) return made + " from finite values.";
  return text(made, " from an infinity, which comes from ", maker_text(*origin.infinity),
              origin.infinity->key ? "" : text(" at ", origin.infinity->place.source), '.');
}

}  // namespace

Report build_report(CheckResult result, bool on_ranks) {
  std::vector<std::string> notes = observations(result);
  Report report = std::move(result.report);
  const Diagnosis& diagnosis = result.diagnosis;
  report.rule = text(rule_text(result.rule), on_ranks ? "; the same bits on all ranks" : "");
  for (const Gap& gap : result.first_gaps) report.first->tensors.push_back(difference_of(gap));
  for (const Finding& finding : diagnosis.findings)
    report.causes.push_back(cause_of(finding, result.pairing.one_program));
  report.explained = diagnosis.complete && !report.causes.empty();
  const auto confirmed = std::ranges::find(report.causes, true, &Cause::confirmed);
  if (confirmed != report.causes.end()) report.evidence = confirmed->evidence;

  for (const Symptom& symptom : diagnosis.symptoms) {
    const Source source = symptom.origin && !symptom.origin->key ? symptom.origin->place.source : symptom.source;
    report.health.push_back({symptom.kind, text(symptom.side),
                             symptom.rounding ? symptom.rounding->op : to_string(symptom.key), symptom.step,
                             symptom_text(symptom), to_string(source)});
  }
  for (const Note& note : diagnosis.notes) {
    std::string sentence = std::visit(NoteText(), note);
    if (std::ranges::count(notes, sentence) == 0) notes.push_back(std::move(sentence));
  }
  report.notes = std::move(notes);
  return report;
}

}  // namespace lockstep::parity
