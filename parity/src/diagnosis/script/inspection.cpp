#include "diagnosis/script/inspection.hpp"

#include <algorithm>

#include "compare/replicas.hpp"
#include "compare/tolerance.hpp"
#include "diagnosis/alignment.hpp"
#include "diagnosis/script/differences.hpp"
#include "diagnosis/script/stories.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using NoteKind = ScriptNote::Kind;

/// For a fault that no single tensor stands for.
Key first_of_group(const Comparison& comparison, Group group) {
  const auto found = std::ranges::find(comparison.gaps(), group, [](const Gap& gap) { return gap.key.group; });
  return found == comparison.gaps().end() ? Key{group} : found->key;
}

}  // namespace

void Inspection::note(const ScriptNote& note) {
  if (std::ranges::count(notes_, note) == 0) notes_.push_back(note);
}

void Inspection::inspect(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) {
  for (const Which side : both_sides) {
    note_events(side);
    watch_statistics(side);
    judge_replicas(side, comparison);
    judge_audits(side, comparison, diagnosis);
  }
  if (!comparison.diverged()) judge_real_steps(step, comparison, diagnosis);
  if (!comparison.diverged() && scripts_.right->setup().repeats) judge_repetition(step, comparison, diagnosis);
  judge_real_outputs(comparison);
  for (const Which side : both_sides) {
    for (const Loss& loss : scripts_[side]->step().losses) {
      if (!std::isfinite(loss.real)) comparison.condemn({Group::loss, "loss"}, {Remark::Kind::not_finite});
    }
  }
  if (scripts_.right->setup().differences && !scripts_.right->step().updates.empty() && !comparison.diverged())
    judge_gradients(comparison, diagnosis);
}

void Inspection::note_events(Which side) {
  const Step& step = scripts_[side]->step();
  if (step.is_tail()) return;
  optimizers_[side] = step.optimizers;
  if (step.ranks > 1) note({NoteKind::ranks, side, "", {}, step.ranks});
  bool has_overflowed = false;
  for (const Event& event : step.events) {
    const Source line = innermost(event.site->lines);
    compiled_ = compiled_ || event.kind == Event::Kind::compiled || event.kind == Event::Kind::uncompiled;
    if (event.kind == Event::Kind::shared_draws) note({NoteKind::shared_draws});
    if (event.kind == Event::Kind::uncompiled) note({NoteKind::uncompiled, side, event.op, line});
    if (event.kind == Event::Kind::unaudited) note({NoteKind::unaudited, side, event.op, line});
    if (event.kind == Event::Kind::unwatched) note({NoteKind::unwatched, side, event.op, line});
    overflows_[side] += event.kind == Event::Kind::overflow && !has_overflowed ? 1 : 0;
    has_overflowed = event.kind == Event::Kind::overflow;
  }
  for (const Node& node : step.trace.nodes) {
    const DataOrigin& origin = payload_of(node).origin;
    const bool is_rounded = node.op && node.uncertainty > 0;
    const std::string op(is_rounded ? node.op->name : origin.op);
    const auto is_named = [&](const ScriptNote& other) {
      return other.kind == NoteKind::unjudged_op && other.name == op;
    };
    if ((is_rounded || origin.kind == DataOrigin::Kind::opaque) && std::ranges::none_of(notes_, is_named))
      note({NoteKind::unjudged_op, side, op, innermost(site_of(node).lines)});
    // Libraries write the whole numbers that their ranks tell each other so.
    if (origin.kind == DataOrigin::Kind::unseen && (step.ranks == 1 || ulp_of(node) > 0))
      note({NoteKind::unseen_write, side, "", innermost(site_of(node).lines)});
  }
}

void Inspection::watch_statistics(Which side) {
  const Step& step = scripts_[side]->step();
  std::map<const Layer*, const Site*> in_eval;
  for (const Node& node : step.trace.nodes) {
    const Site& site = site_of(node);
    if (site.stage == Stage::backward && site.training == false) in_eval.emplace(site.layer.get(), &site);
  }
  for (const StateTensor& tensor : step.state) {
    if (tensor.is_parameter || tensor.layer == nullptr || !tensor.layer->keeps_statistics) continue;
    const std::string& layer = tensor.layer->path;
    if (tensor.changed) statistics_[side][layer].reset();
    if (const auto site = in_eval.find(tensor.layer.get()); site != in_eval.end() && !step.is_tail()) {
      const Lines& lines = site->second->phase_lines.empty() ? site->second->lines : site->second->phase_lines;
      statistics_[side].try_emplace(layer, Symptom{.kind = HealthKind::stale_statistics,
                                                   .key = {Group::state, tensor.name},
                                                   .step = scripts_[side]->turns(),
                                                   .layers = {layer},
                                                   .source = innermost(lines),
                                                   .side = side});
    }
  }
}

void Inspection::judge_replicas(Which side, Comparison& comparison) const {
  for (const Replica* replica : drifting_replicas(*scripts_[side])) {
    const std::string& name = replica->tensor.local_name;
    if (ignored_(Key{Group::param, name}) || comparison.diverged()) continue;
    comparison.condemn({Group::param, name}, {Remark::Kind::replica_drift, static_cast<double>(replica->tensor.rank)});
  }
}

void Inspection::judge_audits(Which side, Comparison& comparison, Diagnosis& diagnosis) const {
  const std::vector<Audit>& audits = scripts_[side]->step().audits;
  // All later ones may only have been given the first one's result.
  const auto audit =
      std::ranges::find_if(audits, [](const Audit& each) { return each.error > Tolerance::audit_margin * each.noise; });
  if (audit == audits.end()) return;
  comparison.condemn({Group::output, audit->op}, {}, excess_of(audit->error, Tolerance::audit_margin * audit->noise));
  Finding finding{.what = KernelFault{.kind = KernelFault::Kind::inaccurate,
                                      .name = audit->op,
                                      .error = excess_of(audit->error, audit->size),
                                      .noise = excess_of(audit->noise, audit->size)},
                  .site = audit->site->layer != nullptr ? audit->site->layer->path : "",
                  .side = side,
                  .library_source = audit->site->library};
  if (audit->site->compiled) finding.compiled = side;
  finding.sources[side] = finding.first_source = innermost(audit->site->lines);
  if (std::ranges::count(diagnosis.findings, finding.first_source, &Finding::first_source) == 0)
    diagnosis.findings.push_back(prove(finding, measured(audit->error, Tolerance::audit_margin * audit->noise)));
}

void Inspection::judge_real_steps(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) {
  // Sides with the same bits have the same faults.
  const bool same_bits = step.left.shadow->checksum == step.right.shadow->checksum;
  Both<Fidelity> fidelity;
  Both<std::vector<Finding>> found;
  for (const Which side : both_sides) {
    if (same_bits && side == Which::right) break;
    const Script& script = *scripts_[side];
    fidelity[side] = measure_fidelity(script);
    const std::optional<Unreproduced>& unreproduced = fidelity[side].unreproduced;
    if (unreproduced && !same_bits) {
      throw Error(detail::text(script.setup().name, " cannot be judged: at step ", step[side].step, " its real ",
                               unreproduced->key, " is off by ", static_cast<float>(unreproduced->relative),
                               " of its size from what the ops that the check sees give, so something else writes it"));
    }
    if (unreproduced) note({NoteKind::unreproduced, side, to_string(unreproduced->key)});
    if (!unreproduced) found[side] = precision_[side].find(script, fidelity[side]);
  }
  const bool is_alone = scripts_.right->setup().differences;
  for (const Which side : both_sides) {
    for (Finding& finding : found[side]) {
      auto& rounding = std::get<Rounding>(finding.what);
      rounding.side = side;
      const auto harm_on = [&](Which each) { return harm_like(rounding, *scripts_[each], fidelity[each]); };
      const bool other_has_it = same_bits || harm_on(opposite(side)) >= Tolerance::shared_harm * harm_on(side);
      judge_rounding(std::move(finding), other_has_it && !is_alone, step, comparison, diagnosis);
    }
  }
}

void Inspection::judge_rounding(Finding finding, bool is_shared, const StepPair& step, Comparison& comparison,
                                Diagnosis& diagnosis) {
  const Rounding rounding = std::get<Rounding>(finding.what);
  const Source line = finding.first_source;
  if (is_shared || is_ignored(line)) {
    const auto is_known = [&](const Symptom& other) { return other.rounding && other.source == line; };
    if (std::ranges::any_of(diagnosis.symptoms, is_known)) return;
    diagnosis.symptoms.push_back({.kind = HealthKind::precision,
                                  .step = step.left.step,
                                  .source = line,
                                  .side = rounding.side,
                                  .rounding = rounding});
    return;
  }
  // An average that a layer holds counts among the weights.
  const bool is_state = rounding.of_average && !first_of_group(comparison, Group::state).path.empty();
  const Group group = rounding.of_outputs       ? Group::output
                      : is_state                ? Group::state
                      : rounding.is_of_update() ? Group::param
                                                : Group::grad;
  comparison.condemn(first_of_group(comparison, group), {Remark::Kind::spoiled_by_rounding});
  finding.sources[rounding.side] = line;
  if (std::ranges::count(diagnosis.findings, line, &Finding::first_source) == 0)
    diagnosis.findings.push_back(std::move(finding));
}

/// Where the shadows are finite and a real output is not, its format has overflowed.
void Inspection::judge_real_outputs(Comparison& comparison) const {
  const auto is_spoiled = [&](Which side) {
    return std::ranges::any_of(scripts_[side]->step().outputs, [](const Output& output) {
      return output.role <= Output::Role::decider && !std::isfinite(output.real.whole.squares);
    });
  };
  if (!comparison.diverged() && is_spoiled(Which::left) != is_spoiled(Which::right))
    comparison.condemn(first_of_group(comparison, Group::output), {Remark::Kind::not_finite});
}

/// Two runs of one script must have the same bits. The first op that makes others from the same inputs is to blame.
void Inspection::judge_repetition(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) const {
  if (step.left.shadow->checksum == step.right.shadow->checksum || comparison.gaps().empty()) return;
  comparison.condemn(comparison.gaps().front().key, {Remark::Kind::other_bits});
  const Both<const Trace*> traces{&scripts_.left->as_run().trace, &scripts_.right->as_run().trace};
  std::vector<bool> is_apart(traces.left->nodes.size());
  for (int index = 0; index < std::min(traces.left->size(), traces.right->size()); ++index) {
    const Node& ours = (*traces.left)[index];
    const Node& theirs = (*traces.right)[index];
    if (ours.kind != theirs.kind || ours.inputs != theirs.inputs || (ours.op && ours.op->name != theirs.op->name))
      return;
    is_apart[index] =
        ours.op ? !differing_attributes(*ours.op, *theirs.op).empty() ||
                      std::ranges::any_of(ours.inputs, [&](Value input) -> bool { return is_apart[input.node]; })
                : payload_of(ours).stored->description().at("checksum") !=
                      payload_of(theirs).stored->description().at("checksum");
    if (is_apart[index] || payload_of(ours).bits == payload_of(theirs).bits) continue;
    const Finding finding = place(KernelFault{KernelFault::Kind::unsteady, called_name(ours)}, Which::right,
                                  {site_of(ours).lines, site_of(theirs).lines}, &ours)
                                .finding;
    return diagnosis.findings.push_back(
        prove(finding, tried(Evidence::measurement, Outcome::apart, Outcome::together)));
  }
}

void Inspection::judge_gradients(Comparison& comparison, Diagnosis& diagnosis) {
  if (scripts_.right->step().losses.empty()) note({NoteKind::no_differences});
  std::optional<Proposal> proposal = propose_wrong_gradient(*scripts_.right);
  if (!proposal) return;
  const Finding finding = prove(proposal->hypotheses.front(), std::move(proposal->experiment));
  if (is_ignored(finding.first_source) || is_ignored(finding.sources.right))
    return note({NoteKind::ignored_gradient, Which::right, "", finding.first_source});
  comparison.condemn(first_of_group(comparison, Group::grad), {Remark::Kind::not_the_slope});
  diagnosis.findings.push_back(finding);
}

/// A fault in a library, or another default, comes with another version of it.
void Inspection::note_packages(Diagnosis& diagnosis) const {
  ScriptNote note{NoteKind::other_packages};
  for (const auto& [name, versions] : differing(scripts_.left->step().packages, scripts_.right->step().packages))
    note.names.insert(note.names.end(),
                      {name, std::get<std::string>(versions.left), std::get<std::string>(versions.right)});
  if (!note.names.empty()) diagnosis.notes.emplace_back(std::move(note));
}

void Inspection::finish(Which side, Diagnosis& diagnosis) const {
  const Script& own = *scripts_[side];
  const auto add = [&](const ScriptNote& note) { diagnosis.notes.emplace_back(note); };
  // A script alone is both sides.
  const bool repeats = own.setup().differences;
  if (side == Which::left) std::ranges::for_each(notes_, add);
  if (repeats && !compiled_ && !own.step().predicts()) add({NoteKind::nothing_compiled});
  if (side == Which::left) note_packages(diagnosis);
  if (!repeats && overflows_[side] > 0) add({NoteKind::overflow, side, "", {}, overflows_[side]});
  const int unseeded_sides = own.step().unseeded == scripts_[opposite(side)]->step().unseeded ? 2 : 1;
  if (!own.step().unseeded.empty())
    add({.kind = NoteKind::unseeded, .side = side, .number = unseeded_sides, .names = own.step().unseeded});
  for (const auto& [line, updates] : optimizers_[side]) {
    if (updates == 0) add({NoteKind::never_updated, side, "", line});
  }
  for (const auto& [layer, symptom] : statistics_[side]) {
    if (symptom) diagnosis.symptoms.push_back(*symptom);
  }
}

}  // namespace lockstep::parity::script
