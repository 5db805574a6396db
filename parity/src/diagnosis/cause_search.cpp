#include "diagnosis/cause_search.hpp"

#include <algorithm>

#include "diagnosis/equivalence.hpp"
#include "diagnosis/proof.hpp"
#include "diagnosis/renames.hpp"

namespace lockstep::parity {
namespace {

bool any_in(const std::set<Origin>& known, const Suspect& suspect) {
  return std::ranges::any_of(suspect.origins, [&](const Origin& origin) { return known.contains(origin); });
}

/// Whether the side's part in the edit was traced by an earlier call. A variable's value never is.
bool is_reused(const AlignedSide& side, int node, const Edit& edit) {
  if (node == none || side[node].kind == Node::Kind::result)
    return std::ranges::any_of(side.trace.nodes, &Node::reused);
  return side[node].reused || (edit.part == Edit::Part::operand && side[side[node].inputs[edit.slot].node].reused);
}

Finding with_reuse(Finding finding, const Alignment& alignment, const Edit& edit) {
  const bool on_left = is_reused(alignment.left, edit.left, edit);
  if (on_left != is_reused(alignment.right, edit.right, edit)) finding.reused = on_left ? Which::left : Which::right;
  return finding;
}

/// Nothing if the confirmed findings of the proof decide the parting too, which they are then told.
std::optional<Finding> own_part_of_course(const SameCourse& course, const Alignment& alignment,
                                          const std::vector<Suspect>& suspects, Proof& proof) {
  const auto decides_with = [&](std::vector<Edit> edits, const Suspect& suspect) {
    edits.insert(edits.end(), suspect.edits.begin(), suspect.edits.end());
    return decides_as_left(course, alignment, edits);
  };
  std::vector<Edit> confirmed;
  for (std::size_t place = 0; place < proof.findings.size(); ++place) {
    if (!proof.findings[place].confirmed()) continue;
    const Suspect& suspect = suspects[proof.numbers[place]];
    if (decides_with({}, suspect)) proof.findings[place].diverts = course.parting.left.place.source;
    std::ranges::copy(suspect.edits, std::back_inserter(confirmed));
  }
  if (!confirmed.empty() && decides_as_left(course, alignment, confirmed)) return std::nullopt;

  Finding finding = other_course(course.parting, alignment.left.trace);
  const auto deciding =
      std::ranges::find_if(suspects, [&](const Suspect& suspect) { return decides_with(confirmed, suspect); });
  if (deciding == suspects.end() || decides_as_left(course, alignment, confirmed)) return finding;
  const auto condition = std::make_shared<Finding>(deciding->finding);
  condition->round = {};
  std::get<OtherCourse>(finding.what).condition = condition;
  finding.site = deciding->finding.site;
  finding.sources = deciding->finding.sources;
  finding.side = deciding->finding.side;
  return with_reuse(std::move(finding), alignment, deciding->edits.front());
}

std::optional<Finding> unproved_parting(const StepPair& step) {
  const std::optional<Parting> parting = first_parting(step);
  return parting ? other_course(parting->at, step.left.trace()) : parting_from_host_code(step);
}

/// One finding for each line whose variables the right would have started otherwise.
void add_first_values(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) {
  const StepPair& step = tolerance.step();
  std::map<Key, Source> on_left;
  for (const Node& node : step.left.trace().nodes) {
    if (node.kind == Node::Kind::data && node.variable)
      on_left.emplace(*node.key, step.left.trace().source_of_setting(node));
  }
  std::vector<Suspect> suspects;
  std::map<Both<Source>, Values> own_values;
  for (const Node& node : step.right.trace().nodes) {
    const Gap* gap = node.kind == Node::Kind::data && node.variable ? comparison.find(*node.key) : nullptr;
    if (gap == nullptr || gap->remark.kind != Remark::Kind::first_values) continue;
    const Tensor& own = step.right.replaced.at(gap->key);
    const Both<Source> sources{on_left[gap->key], step.right.trace().source_of_setting(node)};
    own_values[sources].emplace(gap->key, own);
    suspects.push_back({{OtherFirstValues{gap->key, {node.data, own}}, std::string(node.variable->layer), sources},
                        {{Origin::Topic::variable, sources}}});
  }
  Proposal proposal{.experiment = {Evidence::replay}};
  for (Suspect& suspect : group_by_origin(suspects)) proposal.hypotheses.push_back(std::move(suspect.finding));
  // The check has given the right the left's values, so to leave a hypothesis in is to give its own back.
  proposal.experiment.leaving = [&, hypotheses = proposal.hypotheses](const Subset& left_in) {
    Values own;
    for (const std::size_t number : left_in) own.merge(Values(own_values[hypotheses[number].sources]));
    // Values that this step does not use may still matter in a later one.
    return own.empty()                                                ? Outcome::together
           : tolerance.agrees(starting_from(step.right.trace(), own)) ? Outcome::unclear
                                                                      : Outcome::apart;
  };
  std::ranges::move(prove(std::move(proposal)).findings, std::back_inserter(diagnosis.findings));
}

}  // namespace

bool traces_differ(const StepPair& step) {
  return !changes_between(align(step.left.trace(), step.right.trace())).empty();
}

Turn CauseSearch::right_as_left(const StepPair& step) const {
  Trace trace = renamed(step.right.trace(), renames_);
  // Counters and metrics have parted as a consequence; only a rate can be a new fault.
  Values state = step.left.before;
  for (const Node& node : trace.nodes) {
    if (node.variable && node.variable->is_rate) state.erase(node.variable->key);
  }
  Turn turn = step.right;
  turn.made_trace = std::make_shared<const Trace>(starting_from(std::move(trace), state));
  return turn;
}

bool CauseSearch::add_causes(Alignment alignment, Tolerance& tolerance, bool only_new, const SameCourse* course,
                             Diagnosis& diagnosis) {
  std::vector<Suspect> suspects = suspects_of(alignment);
  if (only_new && std::ranges::all_of(suspects, [&](const Suspect& suspect) { return any_in(examined_, suspect); }))
    return false;
  follow_ups_left_ -= only_new ? 1 : 0;
  for (const Suspect& suspect : suspects) examined_.insert(suspect.origins.begin(), suspect.origins.end());
  if (pair_equivalents(alignment, *tolerance.step().right.replayer, tolerance.gradients()))
    suspects = suspects_of(alignment);

  Proof proof =
      prove(by_splicing(alignment, suspects, [&](const Trace& patched) { return tolerance.agrees(patched); }));
  if (course != nullptr) other_course_ = own_part_of_course(*course, alignment, suspects, proof);
  for (std::size_t place = 0; place < proof.findings.size(); ++place) {
    Finding& finding = proof.findings[place];
    const auto& [hypothesis, origins, edits] = suspects[proof.numbers[place]];
    // A layer's stream of random numbers goes by its name.
    const auto* setting = finding.as<OtherSetting>();
    if (setting != nullptr && setting->role == OtherSetting::Role::draw && is_renamed(finding.site, renames_)) continue;
    if (only_new && (!finding.confirmed() || any_in(reported_, {.origins = origins}))) continue;
    reported_.insert(origins.begin(), origins.end());
    diagnosis.findings.push_back(with_reuse(std::move(finding), alignment, edits.front()));
  }
  return proof.complete;
}

void CauseSearch::explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) {
  const StepPair& step = tolerance.step();
  add_first_values(tolerance, comparison, diagnosis);
  const std::unique_ptr<SameCourse> course = SameCourse::of(step);
  if (!course) {
    // A replay would confirm the ops that follow from another course as if they were causes.
    if (std::optional<Finding> finding = unproved_parting(step))
      return diagnosis.findings.push_back(std::move(*finding));
    return explain_ops(tolerance, comparison, nullptr, diagnosis);
  }
  explain_ops(course->tolerance, comparison, course.get(), diagnosis);
  if (!other_course_) return;
  const auto leaving = [&](const Subset& left_in) {
    return together_if(left_in.empty() ? diagnosis.complete : course->tolerance.agrees(step.right.trace()));
  };
  std::ranges::move(prove({{*other_course_}, {Evidence::replay, leaving}}).findings,
                    std::back_inserter(diagnosis.findings));
}

void CauseSearch::explain_ops(Tolerance& tolerance, const Comparison& comparison, const SameCourse* course,
                              Diagnosis& diagnosis) {
  const StepPair& step = tolerance.step();
  Renaming renaming = step.shared ? find_renames(step.left.trace(), step.right.trace()) : Renaming();
  renames_ = std::move(renaming.renames);
  if (renames_.empty()) {
    diagnosis.complete = add_causes(align(step.left.trace(), step.right.trace()), tolerance, false, course, diagnosis);
    return;
  }
  const Turn right = right_as_left(step);
  Tolerance under_one_name({step.left, right, step.leader, step.shared, step.same_bits, step.selection});
  diagnosis.complete = add_causes(align(step.left.trace(), right.trace()), under_one_name, false, course, diagnosis);
  for (const Suspect& suspect : renaming.suspects) {
    diagnosis.findings.push_back(prove(suspect.finding, tried(Evidence::replay, together_if(!comparison.diverged()),
                                                              together_if(diagnosis.complete))));
  }
}

void CauseSearch::follow_up(const StepPair& step, Diagnosis& diagnosis) {
  if (follow_ups_left_ == 0 || diagnosis.findings.empty() || step.left.replayer == nullptr ||
      step.right.replayer == nullptr)
    return;
  const std::unique_ptr<SameCourse> course = SameCourse::of(step);
  if (!course && unproved_parting(step)) return;
  const StepPair& alike = course ? course->tolerance.step() : step;
  const Turn right = right_as_left(alike);
  Tolerance tolerance({alike.left, right, alike.leader, !alike.same_bits, alike.same_bits, alike.selection});
  add_causes(align(alike.left.trace(), right.trace()), tolerance, true, nullptr, diagnosis);
}

}  // namespace lockstep::parity
