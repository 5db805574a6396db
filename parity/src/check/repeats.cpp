#include "check/repeats.hpp"

#include <algorithm>

#include "diagnosis/proof.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using Chancy = Unseeded::Source;

struct Repetition {
  bool agrees = false;
  Both<Chances> chances;
};

/// It is an `Error` if the reruns are spent.
Repetition repeat(PairSetup setup, const Both<Chance>& chances, std::int64_t turns, Report& report) {
  if (report.reruns >= setup.conditions.options.reruns) throw Error("no rerun is left");
  ++report.reruns;
  for (const Which side : both_sides) setup.variations[side].chance = chances[side];
  setup.plan = setup.plan.for_rerun(turns, false);
  PairRun run(setup);
  bool agrees = false;
  try {
    agrees = run.check().report.passed() && !run.sides().has_doubt();
  } catch (const UntracedOutputs&) {
    // Outputs that were only watched differ, and here no rounding excuses that.
    agrees = false;
  }
  return {agrees, {run[Which::left].script().step().chances, run[Which::right].script().step().chances}};
}

/// Lines that name a process or a temporary file differ in any two runs, so those of `usual` do not count.
Source first_line_apart(Chances::Hashes Chances::* kind, const Both<Chances>& found, const Both<Chances>& usual) {
  const auto differs = [&](const Both<Chances>& runs, const Source& line) {
    const auto at = [&](Which side) {
      const auto entry = std::ranges::find(runs[side].*kind, line, &Chances::Hashes::value_type::first);
      return entry == (runs[side].*kind).end() ? 0 : entry->second;
    };
    return at(Which::left) != at(Which::right);
  };
  const auto first = std::ranges::find_if(
      found.left.*kind, [&](const auto& entry) { return differs(found, entry.first) && !differs(usual, entry.first); });
  return first == (found.left.*kind).end() ? Source() : first->first;
}

class ChanceSearch {
 public:
  ChanceSearch(const PairSetup& setup, std::int64_t turn, CheckResult& result)
      : setup_(setup), turn_(turn), report_(result.report), diagnosis_(result.diagnosis) {}

  void run(const Chances& chances) {
    Proof proof = prove(propose_sources(chances));
    std::erase_if(proof.findings, std::not_fn(&Finding::confirmed));
    for (Finding& finding : proof.findings) {
      if (finding.as<Unseeded>()->source == Chancy::hash && has_reruns(2)) find_line_of_hash(finding);
    }
    const auto is_kernel = [](const Finding& finding) { return finding.as<KernelFault>() != nullptr; };
    if (proof.findings.empty() && std::ranges::any_of(diagnosis_.findings, is_kernel)) return;
    if (proof.findings.empty() && has_reruns(2)) proof = prove_changing_seed();
    diagnosis_.complete = proof.complete;
    // The code is the same, so an op that differs only shows where chance has arrived.
    for (Finding& finding : diagnosis_.findings) finding.support = {};
    if (!proof.findings.empty()) diagnosis_.findings = std::move(proof.findings);
  }

 private:
  bool has_reruns(std::int64_t count) const { return report_.reruns + count <= setup_.conditions.options.reruns; }
  Repetition with(const Chance& chance) const { return repeat(setup_, {chance, chance}, turn_, report_); }
  Finding hypothesis(Chancy source, const Source& line) const {
    return {.what = Unseeded{source}, .sources = {line, line}, .step = report_.first->step};
  }

  Proposal propose_sources(const Chances& chances) const {
    const Finding lead = diagnosis_.findings.empty() ? Finding{Edited()} : diagnosis_.findings.front();
    std::vector<Finding> hypotheses;
    for (const auto& [name, line] : chances.lines) {
      const auto source = static_cast<Chancy>(std::ranges::find(chance_names, name) - chance_names.begin());
      const auto is_known = [&](const Finding& each) { return each.as<Unseeded>()->source == source; };
      if (std::ranges::count(chance_names, name) == 0 || std::ranges::any_of(hypotheses, is_known)) continue;
      // The trace shows the framework's first draw that has an effect. Earlier ones may have been overwritten.
      const bool is_traced = source == Chancy::framework && lead.as<OtherStream>() != nullptr && lead.first_source;
      hypotheses.push_back(hypothesis(source, is_traced ? lead.first_source : line));
    }
    hypotheses.push_back(hypothesis(Chancy::hash, lead.first_source));
    const auto leaving = [this, hypotheses](const Subset& left_in) {
      Chance chance;
      for (const std::size_t number : left_in) chance.free.insert(hypotheses[number].as<Unseeded>()->source);
      return together_if(with(chance).agrees);
    };
    return {hypotheses, {Evidence::rerun, leaving}};
  }

  void find_line_of_hash(Finding& finding) const {
    const Both<Chances> found = with({.free = {Chancy::hash}, .follows_lines = true}).chances;
    const Both<Chances> usual = with({.follows_lines = true}).chances;
    for (const auto kind : {&Chances::seeds, &Chances::texts}) {
      if (const Source line = first_line_apart(kind, found, usual)) finding.sources = {line, line};
    }
  }

  Proof prove_changing_seed() const {
    const Repetition followed = with({.follows_lines = true});
    const Source line = first_line_apart(&Chances::seeds, followed.chances, {});
    if (!line || followed.agrees) return {};
    const Outcome pinned = together_if(with({.follows_lines = true, .pinned = line}).agrees);
    return {
        .findings = {prove(hypothesis(Chancy::changing_seed, line), tried(Evidence::rerun, Outcome::apart, pinned))}};
  }

  const PairSetup& setup_;
  std::int64_t turn_;
  Report& report_;
  Diagnosis& diagnosis_;
};

}  // namespace

void find_unseeded(const PairSetup& setup, const Chances& chances, std::int64_t turn, CheckResult& result) {
  ChanceSearch(setup, turn, result).run(chances);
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
