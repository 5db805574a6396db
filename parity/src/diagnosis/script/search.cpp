#include "diagnosis/script/search.hpp"

#include <algorithm>
#include <array>

#include "compare/replicas.hpp"
#include "diagnosis/script/batching.hpp"
#include "diagnosis/script/describe.hpp"
#include "diagnosis/script/differences.hpp"
#include "diagnosis/script/parting.hpp"
#include "diagnosis/script/port.hpp"
#include "diagnosis/script/ranks.hpp"
#include "diagnosis/script/split_batch.hpp"

namespace lockstep::parity::script {
namespace {

Comparison judged_shadows(Tolerance& tolerance) {
  const StepPair& step = tolerance.step();
  Comparison shadows = compare_replays(step.left.after, step.right.after, step.selection);
  tolerance.judge(shadows);
  return shadows;
}

/// Where the losses agree, a backward pass that the user wrote on one side is held against finite differences.
Proposals propose_refuted_rule(const Scripts& scripts, Tolerance& tolerance) {
  const auto is_custom = [](const Node& node) { return site_of(node).custom; };
  const auto has_rule = [&](Which side) { return std::ranges::any_of(scripts[side].trace.nodes, is_custom); };
  const auto is_loss_apart = [](const Gap& gap) { return gap.key.group == Group::loss && gap.diverged(); };
  if (std::ranges::none_of(both_sides, has_rule) ||
      std::ranges::any_of(judged_shadows(tolerance).gaps(), is_loss_apart))
    return {};
  Both<std::optional<Proposal>> refuted;
  for (const Which side : both_sides) {
    if (has_rule(side)) refuted[side] = propose_wrong_gradient(*scripts.sides[side]);
  }
  if (refuted.left.has_value() == refuted.right.has_value()) return {};
  const Which side = refuted.left ? Which::left : Which::right;
  Finding& finding = refuted[side]->hypotheses.front();
  auto& wrong = std::get<WrongGradient>(finding.what);
  // A hook is found better by its ops, since finite differences blame the op that follows it.
  const auto is_the_rule = [&](const Node& node) {
    return is_custom(node) && innermost(site_of(node).lines) == finding.first_source;
  };
  if (!wrong.op.empty() || std::ranges::none_of(scripts[side].trace.nodes, is_the_rule)) return {};
  wrong.is_against_other = true;
  finding.side = side;
  finding.sources[opposite(side)] = {};
  return {{*refuted[side]}};
}

bool is_in_own_code(const Scripts& scripts, const Source& line) {
  Both<std::set<std::string_view>> texts;
  std::string_view text;
  for (const Which side : both_sides) {
    for (const Node& node : scripts[side].trace.nodes) {
      texts[side].insert(site_of(node).text);
      if (innermost(site_of(node).lines) == line) text = site_of(node).text;
    }
  }
  return texts.left.contains(text) != texts.right.contains(text);
}

Proposals propose_other_values(const Scripts& scripts, Tolerance& tolerance) {
  const auto summarise = [&](const Trace& trace) {
    return scripts.sides[&trace == &tolerance.step().left.trace() ? Which::left : Which::right]->shadow().summarise(
        trace);
  };
  const Result* output = first_differing_output(scripts, tolerance);
  std::optional<Proposal> parting;
  const auto has_line = [](const Proposal& proposal) { return !proposal.hypotheses.front().is_unlocated; };
  const auto is_located_by_rows = [&] {
    if (!parting && output != nullptr) parting = propose_parting({scripts, tolerance, output->key});
    return parting && has_line(*parting);
  };
  // Between two ways to write one model, its weights show at once where to look.
  bool is_mended = false;
  const auto refine = [&](const Round& round, const Described& doubtful) {
    if (round.traces.right == &tolerance.step().right.trace())
      is_mended = is_located_by_rows() && parting->experiment.evidence == Evidence::replay;
    return is_mended ? std::nullopt : describe_stretch(scripts, round, doubtful);
  };
  // Between other layouts a patch takes over a whole pass, which mends anything and so shows nothing.
  const bool is_regrouped = are_sharded_otherwise(scripts);
  if (is_regrouped && !has_unpaired_results(scripts)) return {};
  Proposals proposals = propose_by_value(
      tolerance, {summarise,
                  [&](const Alignment& alignment, const Both<NodeValues>& values, std::vector<Change> changes) {
                    return describe(scripts, alignment, values, std::move(changes));
                  },
                  refine});
  for (Proposal& proposal : proposals.all) {
    for (Finding& finding : proposal.hypotheses)
      finding.is_unlocated = finding.is_unlocated ||
                             (is_regrouped && finding.as<NotTrained>() == nullptr && finding.as<Untied>() == nullptr);
  }
  // Code that both sides run only shows the difference that the code of one has made.
  const auto is_plain = [&](const Proposal& proposal) {
    const Finding& finding = proposal.hypotheses.front();
    const bool is_of_ops = finding.as<OtherInput>() != nullptr || has_other_class(finding, OtherOps::Role::plain);
    return finding.is_unlocated || (output != nullptr && is_of_ops && !is_in_own_code(scripts, finding.first_source));
  };
  const bool takes_parting = is_mended || (std::ranges::all_of(proposals.all, is_plain) && is_located_by_rows() &&
                                           (std::ranges::none_of(proposals.all, has_line) ||
                                            is_in_own_code(scripts, parting->hypotheses.front().first_source)));
  return takes_parting ? Proposals{{*parting}} : proposals;
}

/// Ranks that split only the batch are first taken for its parts.
Proposals propose_for_parts(const Scripts& scripts, Tolerance& tolerance) {
  if (!needs_search_of_ranks(scripts)) return propose_for_split(scripts, tolerance);
  const Comparison shadows = judged_shadows(tolerance);
  const bool is_sharded = scripts[Which::left].is_sharded || scripts[Which::right].is_sharded;
  const auto is_confirmed = [](const Proposal& each) {
    return std::ranges::any_of(prove(each).findings, &Finding::confirmed);
  };
  Proposals split = is_sharded || !shadows.diverged() ? Proposals() : propose_for_split(scripts, tolerance);
  if (std::ranges::any_of(split.all, is_confirmed)) return split;
  const Proposals ranks = propose_for_ranks(scripts, shadows);
  return !ranks.all.empty() || !shadows.diverged() ? ranks : is_sharded ? propose_for_split(scripts, tolerance) : split;
}

/// The first that has anything to say is heard.
constexpr std::array proposers{propose_for_port, propose_for_batching, propose_refuted_rule, propose_for_parts,
                               propose_other_values};

}  // namespace

void find_causes(const Scripts& scripts, Tolerance& tolerance, Diagnosis& diagnosis) {
  const auto drifts = [&](Which side) { return !drifting_replicas(*scripts.sides[side]).empty(); };
  diagnosis.complete = !judged_shadows(tolerance).diverged() && std::ranges::none_of(both_sides, drifts);
  if (diagnosis.complete) return;
  try {
    Proposals proposals;
    for (const auto* proposer = proposers.begin(); proposer != proposers.end() && proposals.all.empty(); ++proposer)
      proposals = (*proposer)(scripts, tolerance);
    diagnosis.complete = proposals.leave_nothing;
    for (Proposal& proposal : proposals.all) {
      for (Finding& finding : prove(std::move(proposal)).findings) {
        diagnosis.complete = diagnosis.complete && (finding.confirmed() || !finding.is_unlocated);
        if (scripts[Which::left].predicts()) finding.is_in_own_code = is_in_own_code(scripts, finding.first_source);
        diagnosis.findings.push_back(std::move(finding));
      }
    }
    // Tokens that are sampled from other probabilities differ, though the generators agree.
    const auto is_of_sampling = [](const Finding& each) {
      return each.is_in_own_code.has_value() && each.as<OtherStream>() != nullptr &&
             each.as<OtherStream>()->seeds.left == each.as<OtherStream>()->seeds.right;
    };
    if (!std::ranges::all_of(diagnosis.findings, is_of_sampling)) std::erase_if(diagnosis.findings, is_of_sampling);
    // A replay that fails is taken for a patch that does not fit, which must not hide a broken adapter.
    for (const Which side : both_sides) scripts.sides[side]->shadow().run({}, {});
  } catch (const Error& error) {
    diagnosis.notes.emplace_back(note::ReplayFailed{error.what()});
  }
}

}  // namespace lockstep::parity::script
