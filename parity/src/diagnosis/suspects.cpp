#include "diagnosis/suspects.hpp"

#include <algorithm>

#include "diagnosis/courses.hpp"
#include "diagnosis/describe.hpp"

namespace lockstep::parity {

Suspect describe(const Alignment& alignment, const Change& change) {
  const auto in_the_flow = std::ranges::find_if(change, [&](const Edit& edit) {
    return edit.part != Edit::Part::presence && reordered_variable(alignment, edit) == nullptr;
  });
  std::optional<Suspect> suspect = describe_phase(alignment, change);
  if (!suspect) suspect = describe_scan(alignment, change);
  if (!suspect) suspect = describe_writes(alignment, change);
  if (!suspect) suspect = describe_edit(alignment, in_the_flow == change.end() ? change.front() : *in_the_flow);
  suspect->edits = change;
  // An operand's edit is at the op that uses it, which may lie in the next round, or after the loop.
  const Edit& first = change.front();
  for (const Which side : both_sides) {
    const int node = first.span(side).empty() ? first.node(side) : first.span(side).front();
    const bool is_own = !first.span(side).empty() || first.span(opposite(side)).empty();
    if (node != none && is_own && suspect->finding.round.number == 0)
      suspect->finding.round = alignment[side][node].place.round;
  }
  return std::move(*suspect);
}

std::vector<Suspect> group_by_origin(const std::vector<Suspect>& described) {
  Partition partition(described.size());
  std::map<Origin, std::size_t> by_origin;
  for (std::size_t number = 0; number < described.size(); ++number) {
    for (const Origin& origin : described[number].origins)
      partition.join(number, by_origin.emplace(origin, number).first->second);
  }
  std::vector<Suspect> suspects;
  for (const std::vector<std::size_t>& set : partition.sets()) {
    // A side that has drawn more often is better told by the draw than by the count that it left behind.
    const auto telling = std::ranges::find_if(set, [&](std::size_t number) {
      const auto* variable = std::get_if<OtherVariable>(&described[number].finding.what);
      return variable == nullptr || variable->key.group != Group::random;
    });
    Suspect& suspect = suspects.emplace_back(Suspect{described[telling == set.end() ? set.front() : *telling].finding});
    for (const std::size_t number : set) {
      const Suspect& part = described[number];
      suspect.finding.other_sites.push_back(part.finding.site);
      std::ranges::copy(part.finding.other_sites, std::back_inserter(suspect.finding.other_sites));
      suspect.edits.insert(suspect.edits.end(), part.edits.begin(), part.edits.end());
      suspect.origins.insert(suspect.origins.end(), part.origins.begin(), part.origins.end());
    }
  }
  return suspects;
}

std::vector<Suspect> suspects_of(const Alignment& alignment) {
  std::vector<Suspect> described;
  for (const Change& change : changes_between(alignment)) described.push_back(describe(alignment, change));
  return group_by_origin(described);
}

Proposal by_splicing(const Alignment& alignment, std::vector<Suspect> suspects, Agrees agrees) {
  Proposal proposal{.experiment = {.evidence = Evidence::replay, .may_cancel = true}};
  for (const Suspect& suspect : suspects) proposal.hypotheses.push_back(suspect.finding);
  proposal.experiment.leaving = [&alignment, suspects = std::move(suspects),
                                 agrees = std::move(agrees)](const Subset& left_in) {
    std::vector<Edit> edits;
    for (const std::size_t number : left_in)
      edits.insert(edits.end(), suspects[number].edits.begin(), suspects[number].edits.end());
    return together_if(agrees(splice(alignment, edits)));
  };
  return proposal;
}

}  // namespace lockstep::parity
