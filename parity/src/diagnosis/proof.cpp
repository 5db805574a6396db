#include "diagnosis/proof.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace lockstep::parity {
namespace {

/// Suspects, by their numbers.
using Subset = std::vector<std::size_t>;

enum class Outcome { together, apart, unfit };

/// Beyond this many, pairs are too many to try.
constexpr std::size_t most_for_pairs = 10;

class Prover {
 public:
  Prover(const Alignment& alignment, const std::vector<Suspect>& suspects, const Agrees& agrees)
      : alignment_(alignment), suspects_(suspects), agrees_(agrees) {}

  Proof prove() {
    for (std::size_t number = 0; number < suspects_.size(); ++number) outcomes_.push_back(leaving({number}));
    clear_those_that_cancel();
    const bool complete = leaving(with(Outcome::together)) == Outcome::together || confirm_joint_causes();
    Proof proof{.complete = complete};
    for (std::size_t number = 0; number < suspects_.size(); ++number) {
      if (outcomes_[number] == Outcome::together) continue;
      proof.causes.push_back(suspects_[number]);
      proof.causes.back().finding.confirmed = outcomes_[number] == Outcome::apart;
    }
    return proof;
  }

 private:
  /// With all suspects patched but these.
  Outcome leaving(const Subset& subset) {
    const auto [known, first] = tried_.try_emplace(subset, Outcome::unfit);
    if (!first) return known->second;
    std::vector<Edit> edits;
    for (const std::size_t number : subset)
      edits.insert(edits.end(), suspects_[number].edits.begin(), suspects_[number].edits.end());
    try {
      return known->second = agrees_(splice(alignment_, edits)) ? Outcome::together : Outcome::apart;
    } catch (const Error&) {
      return Outcome::unfit;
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
    for (std::size_t number = 0; number < suspects_.size(); ++number) {
      const Finding& finding = suspects_[number].finding;
      const auto* phase = std::get_if<OtherPhase>(&finding.what);
      if (outcomes_[number] == Outcome::together || (phase != nullptr && phase->changes_output())) continue;
      open.push_back(number);
      neighbours[{finding.site, {}}].push_back(number);
      for (const Source& source : std::set{finding.sources.left, finding.sources.right})
        neighbours[{"", source}].push_back(number);
    }
    for (const auto& [place, subset] : neighbours) clear_if_harmless(subset);
    clear_if_harmless(with(Outcome::unfit));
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
    if (leaving({}) != Outcome::together) return false;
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

  const Alignment& alignment_;
  const std::vector<Suspect>& suspects_;
  const Agrees& agrees_;
  std::vector<Outcome> outcomes_;
  std::map<Subset, Outcome> tried_;
};

}  // namespace

Proof prove(const Alignment& alignment, const std::vector<Suspect>& suspects, const Agrees& agrees) {
  return Prover(alignment, suspects, agrees).prove();
}

}  // namespace lockstep::parity
