#include <algorithm>

#include "diagnosis/describe.hpp"

namespace lockstep::parity {
namespace {

using Kind = Node::Kind;
using Part = Edit::Part;
using Topic = Origin::Topic;

bool phases_part(const AlignedSide& side, const AlignedSide& other, int call) {
  if (call == none || side.call_partners[call] == none) return false;
  const std::optional<Phase> ours = side.trace.calls[call].phase;
  const std::optional<Phase> theirs = other.trace.calls[side.call_partners[call]].phase;
  return ours && theirs && ours != theirs;
}

/// The calls on the left whose own ops are in the change's spans, and whose phases differ from their partners'.
std::vector<int> calls_with_other_phase(const Alignment& alignment, const Change& change) {
  const auto& [left, right, equal] = alignment;
  std::vector<int> calls;
  for (const Edit& edit : change) {
    for (const int node : edit.left_span) {
      if (phases_part(left, right, left[node].call)) calls.push_back(left[node].call);
    }
    for (const int node : edit.right_span) {
      if (phases_part(right, left, right[node].call)) calls.push_back(right.call_partners[right[node].call]);
    }
  }
  // The library's layers heed the phase themselves, so they come before those that only pass it on.
  std::ranges::sort(calls, {}, [&](int call) { return std::pair(!alignment.left.trace.calls[call].built_in, call); });
  return calls;
}

/// How often a layer's moving statistics are updated, each for itself.
std::size_t statistics_updates(const AlignedSide& side, std::string_view layer) {
  std::size_t most = 0;
  for (auto entry = side.writes.lower_bound({Group::state, std::string(layer)}); entry != side.writes.end(); ++entry) {
    if (entry->first.group != Group::state || !entry->first.path.starts_with(layer)) break;
    if (layer.empty() || layer_of(entry->first) == layer) most = std::max(most, entry->second.size());
  }
  return most;
}

/// The line of the outermost call around a node that the other side does not make; without one, the node's own.
Source line_of_extra(const AlignedSide& side, int node) {
  Source line = side[node].place.source;
  for (int call = side[node].call; call != none && side.call_partners[call] == none;
       call = side.trace.calls[call].parent) {
    line = side.trace.calls[call].source;
  }
  return line;
}

/// The lines of the outermost calls that are around one of two nodes but not the other.
std::pair<Source, Source> lines_apart(const AlignedSide& side, int one, int other) {
  const auto calls_around = [&](int node) {
    std::vector<std::pair<int, Source>> calls{{side.trace.calls.size() + node, side[node].place.source}};
    for (int call = side[node].call; call != none; call = side.trace.calls[call].parent) {
      calls.emplace(calls.begin(), call, side.trace.calls[call].source);
    }
    return calls;
  };
  const auto first = calls_around(one);
  const auto second = calls_around(other);
  std::size_t depth = 0;
  while (depth + 1 < first.size() && depth + 1 < second.size() && first[depth].first == second[depth].first) ++depth;
  return {first[depth].second, second[depth].second};
}

struct Writes : Both<std::vector<int>> {
  Writes(const Alignment& alignment, const VariableInfo& written) : variable(written) {
    for (const Which side : both_sides) {
      if (alignment[side].writes.contains(variable.key)) (*this)[side] = alignment[side].writes.at(variable.key);
    }
  }

  Which busier() const { return left.size() > right.size() ? Which::left : Which::right; }

  const VariableInfo& variable;
};

Place frozen_layer(const AlignedSide& side, const VariableInfo& variable) {
  const auto found = side.trace.frozen.find(parameter_of(variable.key));
  return found == side.trace.frozen.end() ? Place() : found->second;
}

bool in_extra_call(const AlignedSide& side, int node) {
  return side[node].call != none && side.call_partners[side[node].call] == none;
}

Suspect describe_count(const Alignment& alignment, const Writes& writes) {
  const Which side = writes.busier();
  const AlignedSide& busier = alignment[side];
  const AlignedSide& other = alignment[opposite(side)];
  const std::vector<int>& candidates = writes[side];
  auto extra = std::ranges::find_if(candidates, [&](int node) { return in_extra_call(busier, node); });
  if (extra == candidates.end())
    extra = std::ranges::find(candidates, none, [&](int node) { return busier.partners[node]; });

  const Key& key = writes.variable.key;
  const Place frozen = key.group == Group::state ? Place() : frozen_layer(other, writes.variable);
  Finding finding{.what = WriteCount{key, {writes.left.size(), writes.right.size()}},
                  .site = std::string(frozen.path.empty() ? writes.variable.layer : frozen.path),
                  .side = side};
  finding.sources[side] = line_of_extra(busier, extra == candidates.end() ? candidates.back() : *extra);
  Suspect suspect{finding,
                  {{.topic = Topic::writes,
                    .sources = finding.sources,
                    .values = static_cast<std::uint64_t>(key.group == Group::opt ? Group::param : key.group)}}};
  if (key.group == Group::random || key.group == Group::control)
    suspect.origins.push_back({.topic = Topic::variable, .name = to_string(key)});
  if (!writes[opposite(side)].empty())
    suspect.finding.sources[opposite(side)] = other[writes[opposite(side)].back()].place.source;
  if (!frozen.path.empty()) {
    suspect.finding.what = NotTrained{finding.site, NotTrained::Reason::frozen};
    suspect.finding.side = opposite(side);
    suspect.finding.first_source = frozen.source ? frozen.source : finding.sources[side];
  }
  if (frozen.source) suspect.finding.sources[opposite(side)] = frozen.source;
  return suspect;
}

/// Two accesses on the left that come in the other order on the right.
std::optional<std::pair<int, int>> swapped_accesses(const Alignment& alignment, const Change& change,
                                                    const Writes& writes) {
  const AlignedSide& left = alignment.left;
  const auto swapped = [&](int one, int other) {
    return left.partners[one] != none && left.partners[other] != none &&
           (one < other) != (left.partners[one] < left.partners[other]);
  };
  for (std::size_t index = 1; index < writes.left.size(); ++index) {
    if (swapped(writes.left[index - 1], writes.left[index]))
      return std::pair(writes.left[index - 1], writes.left[index]);
  }
  for (const Edit& edit : change) {
    if (edit.left == none || left[edit.left].kind != Kind::read) continue;
    for (const int write : writes.left) {
      if (swapped(edit.left, write)) return std::pair(std::min(edit.left, write), std::max(edit.left, write));
    }
    for (int read = 0; read < left.trace.size() && writes.variable.key.group == Group::random; ++read) {
      const bool draws = left[read].kind == Kind::read && left[read].variable->key == writes.variable.key;
      if (draws && swapped(edit.left, read)) return std::pair(std::min(edit.left, read), std::max(edit.left, read));
    }
  }
  return std::nullopt;
}

std::optional<Suspect> describe_order(const Alignment& alignment, const Change& change, const Writes& writes) {
  const auto accesses = swapped_accesses(alignment, change, writes);
  if (!accesses) return std::nullopt;
  const auto& [left, right, equal] = alignment;
  const auto ours = lines_apart(left, accesses->first, accesses->second);
  const auto theirs = lines_apart(right, left.partners[accesses->second], left.partners[accesses->first]);
  const Both<Source> sources{ours.first, theirs.first};
  const WriteOrder order{{ours, theirs}, writes.variable.key.group == Group::random};
  return Suspect{{order, std::string(writes.variable.layer), sources}, {{Topic::order, sources}}};
}

}  // namespace

const VariableInfo* reordered_variable(const Alignment& alignment, const Edit& edit) {
  const Node& node = edit.left != none ? alignment.left[edit.left] : alignment.right[edit.right];
  const bool sees_a_write = node.kind == Kind::read || node.kind == Kind::result;
  const bool gradient = node.in(Group::grad);
  return sees_a_write && (edit.part == Part::presence || !gradient) ? node.variable.get() : nullptr;
}

std::optional<Suspect> describe_phase(const Alignment& alignment, const Change& change) {
  const std::vector<int> calls = calls_with_other_phase(alignment, change);
  if (calls.empty()) return std::nullopt;
  const auto& [left, right, equal] = alignment;
  int outermost = calls.front();
  for (int call = outermost; call != none; call = left.trace.calls[call].parent) {
    if (phases_part(left, right, call)) {
      outermost = call;
    } else if (left.trace.calls[call].phase) {
      break;
    }
  }
  const LayerCall& ours = left.trace.calls[outermost];
  const LayerCall& theirs = right.trace.calls[left.call_partners[outermost]];
  const std::string_view site = left.trace.calls[calls.front()].path;
  const OtherPhase phase{std::string(ours.path),
                         {*ours.phase, *theirs.phase},
                         {statistics_updates(left, site), statistics_updates(right, site)}};
  const std::uint64_t phases = mix(static_cast<int>(*ours.phase), static_cast<int>(*theirs.phase));
  const Both<Source> sources{ours.source, theirs.source};
  Suspect suspect{{phase, std::string(site), sources},
                  {{Topic::phase, sources, "", phases}, {Topic::phase, {}, std::string(ours.path), phases}}};
  if (phase.changes_output()) return suspect;

  suspect.finding.side = ours.phase == Phase::batch_stats ? Which::left : Which::right;
  // A side that updates no statistics at all has one mistake, however many calls show it.
  if (statistics_updates(alignment[suspect.finding.side], "") == 0) suspect.origins.push_back({Topic::phase});
  return suspect;
}

std::optional<Suspect> describe_writes(const Alignment& alignment, const Change& change) {
  const auto feeds_a_loss = [&](const Edit& edit) {
    return edit.right != none && reordered_variable(alignment, edit) == nullptr &&
           alignment.right.signatures[edit.right].losses != 0;
  };
  const bool changes_a_loss = std::ranges::any_of(change, feeds_a_loss);
  for (const Edit& edit : change) {
    const VariableInfo* variable = reordered_variable(alignment, edit);
    if (variable == nullptr) continue;
    const Writes writes(alignment, *variable);
    if (changes_a_loss) {
      // Unless it is one more call of a layer that both sides train, the ops tell it better.
      const auto is_extra = [&](int node) { return in_extra_call(alignment[writes.busier()], node); };
      const bool once_more = variable->key.group == Group::state && writes.left.size() != writes.right.size() &&
                             !writes[opposite(writes.busier())].empty();
      const auto both_have_ops = [&](const Edit& each) {
        return feeds_a_loss(each) && (each.part != Part::operand || !each.span(opposite(writes.busier())).empty());
      };
      if (once_more && std::ranges::none_of(change, both_have_ops) &&
          std::ranges::any_of(writes[writes.busier()], is_extra))
        return describe_count(alignment, writes);
      continue;
    }
    // A slot that only one side has belongs to another kind of optimizer, or to a parameter that is not updated.
    if (variable->key.group == Group::opt &&
        frozen_layer(alignment.left, *variable).path == frozen_layer(alignment.right, *variable).path)
      continue;
    if (writes.left.size() != writes.right.size()) return describe_count(alignment, writes);
    if (auto suspect = describe_order(alignment, change, writes)) return suspect;
  }
  return std::nullopt;
}

}  // namespace lockstep::parity
