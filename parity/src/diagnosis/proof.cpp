#include "diagnosis/proof.hpp"

#include <algorithm>
#include <map>
#include <set>
#include "lockstep/error.hpp"

namespace lockstep::parity {

/// Beyond this many, pairs are too many to try.
constexpr std::size_t most_for_pairs = 10;

class Prover {
 public:
  explicit Prover(Proposal proposal)
      : hypotheses_(std::move(proposal.hypotheses)), experiment_(std::move(proposal.experiment)) {}

  Proof prove() {
    const bool is_sound = leaving({}) == Outcome::together;
    for (std::size_t number = 0; number < hypotheses_.size(); ++number)
      outcomes_.push_back(is_sound ? leaving({number}) : Outcome::unclear);
    if (is_sound && experiment_.may_cancel) clear_those_that_cancel();
    Proof proof{.complete =
                    is_sound && (leaving(with(Outcome::together)) == Outcome::together || confirm_joint_causes())};
    for (std::size_t number = 0; number < hypotheses_.size(); ++number) {
      if (outcomes_[number] == Outcome::together) continue;
      Finding& finding = proof.findings.emplace_back(std::move(hypotheses_[number]));
      proof.numbers.push_back(number);
      // What only a compiled graph does otherwise has no other line to be at.
      const bool has_line = !finding.is_unlocated || finding.compiled;
      finding.support.evidence_ =
          outcomes_[number] == Outcome::apart && has_line ? experiment_.evidence : Evidence::untested;
      proof.complete = proof.complete && (has_line || outcomes_[number] != Outcome::apart);
    }
    return proof;
  }

 private:
  Outcome leaving(const Subset& subset) {
    const auto [known, first] = tried_.try_emplace(subset, Outcome::unclear);
    try {
      return first && experiment_.leaving ? known->second = experiment_.leaving(subset) : known->second;
    } catch (const Error&) {
      return Outcome::unclear;
    }
  }

  Subset with(Outcome outcome) const {
    Subset subset;
    for (std::size_t number = 0; number < outcomes_.size(); ++number) {
      if (outcomes_[number] == outcome) subset.push_back(number);
    }
    return subset;
  }

  void clear_if_harmless(Subset subset) {
    std::erase_if(subset, [&](std::size_t number) { return outcomes_[number] == Outcome::together; });
    if (subset.size() < 2 || leaving(subset) != Outcome::together) return;
    for (const std::size_t number : subset) outcomes_[number] = Outcome::together;
  }

  /// A factor that has only moved is two differences, each of which looks like a cause alone.
  void clear_those_that_cancel() {
    Subset open;
    std::map<std::pair<std::string_view, Source>, Subset> neighbours;
    for (std::size_t number = 0; number < hypotheses_.size(); ++number) {
      const Finding& finding = hypotheses_[number];
      const auto* phase = std::get_if<OtherPhase>(&finding.what);
      if (outcomes_[number] == Outcome::together || (phase != nullptr && phase->changes_output())) continue;
      open.push_back(number);
      neighbours[{finding.site, {}}].push_back(number);
      for (const Source& source : std::set{finding.sources.left, finding.sources.right})
        neighbours[{"", source}].push_back(number);
    }
    for (const auto& [place, subset] : neighbours) clear_if_harmless(subset);
    clear_if_harmless(with(Outcome::unclear));
    clear_if_harmless(open);
    std::erase_if(open, [&](std::size_t number) { return outcomes_[number] == Outcome::together; });
    for (std::size_t second = 0; second < open.size() && open.size() <= most_for_pairs; ++second) {
      for (std::size_t first = 0; first < second; ++first) clear_if_harmless({open[first], open[second]});
    }
    // Two faults can hide a harmless group between them; leaving out each in turn uncovers it.
    for (std::size_t kept = 0; kept < open.size() && open.size() <= most_for_pairs; ++kept) {
      Subset others = open;
      others.erase(others.begin() + static_cast<std::ptrdiff_t>(kept));
      clear_if_harmless(others);
    }
  }

  /// Some differences do harm only in company. Returns whether the rest are harmless together.
  bool confirm_joint_causes() {
    Subset harmless;
    for (const std::size_t number : with(Outcome::together)) {
      if (tried_.at({number}) != Outcome::together) harmless.push_back(number);
    }
    if (leaving(harmless) != Outcome::together) return false;
    for (const std::size_t number : with(Outcome::together)) {
      if (tried_.at({number}) != Outcome::together) continue;
      harmless.push_back(number);
      outcomes_[number] = leaving(harmless);
      if (outcomes_[number] != Outcome::together) harmless.pop_back();
    }
    return true;
  }

  std::vector<Finding> hypotheses_;
  Experiment experiment_;
  std::vector<Outcome> outcomes_;
  std::map<Subset, Outcome> tried_;
};

Experiment tried(Evidence evidence, Outcome as_it_is, Outcome patched) {
  return {evidence, [=](const Subset& left_in) { return left_in.empty() ? patched : as_it_is; }};
}

Experiment measured(double error, double allowed, Evidence evidence) {
  return tried(evidence, together_if(!(error > allowed)), Outcome::together);
}

Proof prove(Proposal proposal) { return Prover(std::move(proposal)).prove(); }

Finding prove(const Finding& hypothesis, Experiment experiment) {
  const Proof proof = prove({{hypothesis}, std::move(experiment)});
  return proof.findings.empty() ? hypothesis : proof.findings.front();
}

}  // namespace lockstep::parity
