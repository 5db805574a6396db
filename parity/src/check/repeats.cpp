#include "check/repeats.hpp"

#include <algorithm>

#include "diagnosis/proof.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using Texts = decltype(Chances::texts);

struct Repetition {
  bool agrees = false;
  Both<Texts> texts;
};

/// It is an `Error` if the reruns are spent.
Repetition repeat(PairSetup setup, const Both<Chance>& chances, std::int64_t turns, Report& report) {
  if (report.reruns >= setup.conditions.options.reruns) throw Error("no rerun is left");
  ++report.reruns;
  for (const Which side : both_sides) setup.variations[side].chance = chances[side];
  setup.plan.turns = turns;
  setup.plan.goes_on = setup.plan.explains = false;
  setup.plan.watch = {};
  PairRun run(setup);
  bool agrees = false;
  try {
    agrees = run.check().report.passed() && !(run.sides().outputs() && run.sides().outputs()->first_doubt);
  } catch (const UntracedOutputs&) {
    // Outputs that were only watched differ, and here no rounding excuses that.
    agrees = false;
  }
  return {agrees, {run[Which::left].script().step().chances.texts, run[Which::right].script().step().chances.texts}};
}

/// Lines that name a process or a temporary file differ in any two runs.
Source first_other_texts(const Both<Texts>& found, const Both<Texts>& usual) {
  const auto differs = [](const Both<Texts>& texts, const Source& line) {
    const auto at = [&](Which side) {
      const auto entry = std::ranges::find(texts[side], line, &Texts::value_type::first);
      return entry == texts[side].end() ? 0 : entry->second;
    };
    return at(Which::left) != at(Which::right);
  };
  const auto first = std::ranges::find_if(
      found.left, [&](const auto& entry) { return differs(found, entry.first) && !differs(usual, entry.first); });
  return first == found.left.end() ? Source() : first->first;
}

}  // namespace

void find_unseeded(const PairSetup& setup, const Chances& chances, std::int64_t turn, CheckResult& result) {
  using Chancy = Unseeded::Source;
  Proposal proposal;
  const auto propose = [&](Chancy source, const Source& line) {
    const auto is_known = [&](const Finding& each) { return each.as<Unseeded>()->source == source; };
    if (std::ranges::none_of(proposal.hypotheses, is_known))
      proposal.hypotheses.push_back(
          {.what = Unseeded{source}, .sources = {line, line}, .step = result.report.first->step});
  };
  for (const auto& [name, line] : chances.lines) {
    const auto* known = std::ranges::find(chance_names, name);
    if (known != chance_names.end()) propose(static_cast<Chancy>(known - chance_names.begin()), line);
  }
  const Source lead = result.diagnosis.findings.empty() ? Source() : result.diagnosis.findings.front().first_source;
  propose(Chancy::hash, lead);
  proposal.experiment = {Evidence::rerun, [&, hypotheses = proposal.hypotheses](const Subset& left_in) {
                           Chance chance;
                           for (const std::size_t number : left_in)
                             chance.free.insert(hypotheses[number].as<Unseeded>()->source);
                           return together_if(repeat(setup, {chance, chance}, turn, result.report).agrees);
                         }};
  const auto texts_with = [&](const std::set<Chancy>& free) {
    const Chance chance{.free = free, .follows_texts = true};
    return repeat(setup, {chance, chance}, turn, result.report).texts;
  };
  Proof proof = prove(std::move(proposal));
  std::erase_if(proof.findings, std::not_fn(&Finding::confirmed));
  if (proof.findings.empty()) return;
  for (Finding& finding : proof.findings) {
    if (finding.as<Unseeded>()->source != Chancy::hash || result.report.reruns + 2 > setup.conditions.options.reruns)
      continue;
    const Source line = first_other_texts(texts_with({Chancy::hash}), texts_with({}));
    if (line) finding.sources = {line, line};
  }
  result.diagnosis.findings = std::move(proof.findings);
  result.diagnosis.complete = proof.complete;
}

void try_other_listings(const PairSetup& setup, const Chances& chances, CheckResult& result) {
  ScriptNote note{ScriptNote::Kind::listing};
  for (const auto& [name, line] : chances.lines) {
    if (name == "listing") note.names.push_back(to_string(line));
  }
  try {
    if (!note.names.empty() && !repeat(setup, {{}, {.reverses_listings = true}}, 0, result.report).agrees)
      result.diagnosis.notes.emplace_back(std::move(note));
  } catch (const Error& error) {
    result.diagnosis.notes.emplace_back(note::ReplayFailed{error.what()});
  }
}

}  // namespace lockstep::parity::script
