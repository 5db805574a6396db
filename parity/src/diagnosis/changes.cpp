#include "diagnosis/changes.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace lockstep::parity {
namespace {

using Kind = Node::Kind;
using Part = Edit::Part;

/// Numbers and choices can be patched one by one; lists, such as a stride and its padding, only fit together.
void add_setting_edits(const OpInfo& ours, const OpInfo& theirs, Edit edit, std::vector<Edit>& edits) {
  Edit lists = edit;
  for (const std::string_view name : differing_attributes(ours, theirs)) {
    if (std::holds_alternative<std::vector<std::int64_t>>(*ours.find(name))) {
      lists.attributes.push_back(name);
    } else {
      edit.attributes = {name};
      edits.push_back(edit);
    }
  }
  if (!lists.attributes.empty()) edits.push_back(std::move(lists));
}

/// In what attributes do not show: data, a gradient rule, or the code behind two ops of one name.
bool differ_within(const Node& ours, const Node& theirs) {
  if (!ours.op) return ours.kind == Kind::data && !same_values(ours.data, theirs.data);
  if (ours.has_rule() && theirs.has_rule()) return first_difference(*ours.op->rule, *theirs.op->rule).has_value();
  return differing_attributes(*ours.op, *theirs.op).empty() &&
         (ours.op->code != theirs.op->code || ours.op->attributes.size() != theirs.op->attributes.size());
}

bool do_the_same(const Node& left, const Node& right) {
  if (left.kind != right.kind || left.inputs != right.inputs || left.targets != right.targets) return false;
  if (left.op && (left.op->name != right.op->name || !differing_attributes(*left.op, *right.op).empty())) return false;
  return !differ_within(left, right);
}

void add_edits(const Alignment& alignment, int left, int right, std::vector<Edit>& edits) {
  const Node& ours = alignment.left[left];
  const Node& theirs = alignment.right[right];
  if (alignment.equal[right] || (ours.unused && theirs.unused)) return;
  if (alignment.left.signatures[left].role != alignment.right.signatures[right].role ||
      ours.inputs.size() != theirs.inputs.size() || ours.targets != theirs.targets || ours.seeds != theirs.seeds) {
    edits.push_back({Part::operands, left, right});
    return;
  }
  if (ours.op) add_setting_edits(*ours.op, *theirs.op, {Part::settings, left, right}, edits);
  if (differ_within(ours, theirs)) edits.push_back({Part::content, left, right});
  for (std::size_t slot = 0; slot < ours.inputs.size(); ++slot) {
    if (!alignment.agree(ours.inputs[slot], theirs.inputs[slot])) edits.push_back({Part::operand, left, right, slot});
  }
}

std::vector<Edit> edits_between(const Alignment& alignment) {
  const auto& [left, right, equal] = alignment;
  std::vector<Edit> edits;
  for (int index = 0; index < right.trace.size(); ++index) {
    if (right.partners[index] != none) {
      add_edits(alignment, right.partners[index], index, edits);
    } else if (right[index].kind == Kind::result) {
      edits.push_back({Part::presence, none, index});
    }
  }
  for (int index = 0; index < left.trace.size(); ++index) {
    if (left.partners[index] == none && left[index].kind == Kind::result)
      edits.push_back({Part::presence, index, none});
  }
  return edits;
}

/// Walks from edits back through one side's unpaired nodes. Edits that reach the same node are joined.
class SpanFinder {
 public:
  SpanFinder(const AlignedSide& side, Partition& partition)
      : side_(side), partition_(partition), owners_(side.partners.size()) {}

  /// Adds the paired nodes at which the span ends to `sources`.
  std::vector<int> find(const Edit& edit, int node, std::size_t number, std::set<int>& sources) {
    std::vector<int> span;
    if (node == none || edit.part == Part::settings || edit.part == Part::content) return span;
    std::vector<Value> pending = side_[node].inputs;
    if (edit.part == Part::operand) pending = {pending[edit.slot]};
    while (!pending.empty()) {
      const int reached = pending.back().node;
      pending.pop_back();
      if (side_.partners[reached] != none) {
        sources.insert(reached);
      } else if (owners_[reached]) {
        // Sharing a number or a rate makes no two edits one.
        if (side_.signatures[reached].sources != 0 || side_[reached].kind != Kind::read)
          partition_.join(*owners_[reached], number);
        if (span.empty()) span.push_back(reached);
      } else {
        owners_[reached] = number;
        span.push_back(reached);
        pending.insert(pending.end(), side_[reached].inputs.begin(), side_[reached].inputs.end());
      }
    }
    std::ranges::sort(span, std::greater());
    return span;
  }

 private:
  const AlignedSide& side_;
  Partition& partition_;
  std::vector<std::optional<std::size_t>> owners_;
};

/// Finds the spans. An operand that one edit drops and another takes up has moved, so those two are joined too.
void join_by_spans(const Alignment& alignment, std::vector<Edit>& edits, Partition& partition) {
  SpanFinder on_left(alignment.left, partition);
  SpanFinder on_right(alignment.right, partition);
  std::map<int, std::vector<std::size_t>> dropped;
  std::map<int, std::vector<std::size_t>> taken;
  for (std::size_t number = 0; number < edits.size(); ++number) {
    Edit& edit = edits[number];
    std::set<int> ours;
    std::set<int> theirs;
    edit.left_span = on_left.find(edit, edit.left, number, ours);
    edit.right_span = on_right.find(edit, edit.right, number, theirs);
    for (const int source : ours) {
      if (theirs.erase(alignment.left.partners[source]) == 0)
        dropped[alignment.left.partners[source]].push_back(number);
    }
    for (const int source : theirs) taken[source].push_back(number);
  }
  for (const auto& [source, droppers] : dropped) {
    const auto takers = taken.find(source);
    if (takers == taken.end()) continue;
    for (const std::size_t number : droppers) partition.join(number, takers->second.front());
    for (const std::size_t number : takers->second) partition.join(number, droppers.front());
  }
}

/// What differs on a line that meets another shape, such as a mean's count, follows from the edit that made that shape.
void join_by_shapes(const Alignment& alignment, const std::vector<Edit>& edits, Partition& partition) {
  const auto& [left, right, equal] = alignment;
  std::multimap<int, std::size_t> by_node;
  for (std::size_t number = 0; number < edits.size(); ++number) by_node.emplace(edits[number].right, number);
  std::vector<std::optional<std::size_t>> origins(right.partners.size());
  std::map<std::uint64_t, std::size_t> lines;
  for (int index = 0; index < right.trace.size(); ++index) {
    std::optional<std::size_t> origin;
    for (const Value input : right[index].inputs) {
      if (origin && origins[input.node]) partition.join(*origin, *origins[input.node]);
      if (!origin) origin = origins[input.node];
    }
    if (origin && right[index].op) lines.emplace(right.signatures[index].place, *origin);
    const int partner = right.partners[index];
    if (partner != none && left[partner].shape == right[index].shape) continue;
    const auto own = by_node.find(index);
    if (!origin && own != by_node.end() && right[index].kind != Kind::result) origin = own->second;
    origins[index] = origin;
  }
  for (std::size_t number = 0; number < edits.size(); ++number) {
    if (edits[number].right == none) continue;
    const auto line = lines.find(right.signatures[edits[number].right].place);
    if (line != lines.end()) partition.join(line->second, number);
  }
}

/// Which nodes a gradient could flow from to the variable.
std::vector<bool> leading_to(const AlignedSide& side, const Key& variable) {
  std::vector<bool> leads;
  for (const Node& node : side.trace.nodes) {
    const bool passes = node.kind == Kind::sweep || (node.op && node.op->differentiable);
    leads.push_back(node.kind == Kind::read
                        ? node.variable->key == variable
                        : passes && std::ranges::any_of(node.inputs, [&](Value input) { return leads[input.node]; }));
  }
  return leads;
}

/// An optimizer may skip a parameter that no gradient reaches. Its missing update follows from the edit that cuts it
/// off.
void join_by_cuts(const Alignment& alignment, const std::vector<Edit>& edits, Partition& partition) {
  for (std::size_t missing = 0; missing < edits.size(); ++missing) {
    if (edits[missing].part != Part::presence) continue;
    const bool on_left = edits[missing].left != none;
    const Node& result = on_left ? alignment.left[edits[missing].left] : alignment.right[edits[missing].right];
    if (!result.in(Group::grad) || !result.variable) continue;
    const std::vector<bool> ours = leading_to(alignment.left, result.variable->key);
    const std::vector<bool> theirs = leading_to(alignment.right, result.variable->key);
    const Trace& lacking = (on_left ? alignment.right : alignment.left).trace;
    const auto reaches = [&](const Node& node) {
      return node.kind == Kind::sweep && !node.unused && (on_left ? theirs : ours)[node.inputs[0].node];
    };
    if (std::ranges::any_of(lacking.nodes, reaches)) continue;
    const auto cut = std::ranges::find_if(edits, [&](const Edit& edit) {
      if (edit.part != Part::operand || alignment.right.signatures[edit.right].losses == 0) return false;
      return ours[alignment.left[edit.left].inputs[edit.slot].node] == on_left &&
             theirs[alignment.right[edit.right].inputs[edit.slot].node] != on_left;
    });
    if (cut != edits.end()) partition.join(missing, cut - edits.begin());
  }
}

}  // namespace

std::optional<Both<const Node*>> first_difference(const Trace& left, const Trace& right) {
  const auto [ours, theirs] = std::ranges::mismatch(left.nodes, right.nodes, do_the_same);
  if (ours == left.nodes.end() && theirs == right.nodes.end()) return std::nullopt;
  return Both<const Node*>{ours == left.nodes.end() ? nullptr : &*ours,
                           theirs == right.nodes.end() ? nullptr : &*theirs};
}

Partition::Partition(std::size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

std::size_t Partition::set_of(std::size_t member) {
  for (; parents_[member] != member; member = parents_[member]) parents_[member] = parents_[parents_[member]];
  return member;
}

void Partition::join(std::size_t one, std::size_t other) {
  one = set_of(one);
  other = set_of(other);
  parents_[std::max(one, other)] = std::min(one, other);
}

std::vector<std::vector<std::size_t>> Partition::sets() {
  std::vector<std::vector<std::size_t>> all(parents_.size());
  for (std::size_t member = 0; member < parents_.size(); ++member) all[set_of(member)].push_back(member);
  std::erase_if(all, [](const auto& set) { return set.empty(); });
  return all;
}

std::vector<Change> changes_between(const Alignment& alignment) {
  std::vector<Edit> edits = edits_between(alignment);
  Partition partition(edits.size());
  join_by_spans(alignment, edits, partition);
  join_by_shapes(alignment, edits, partition);
  join_by_cuts(alignment, edits, partition);
  std::vector<Change> changes;
  for (const std::vector<std::size_t>& set : partition.sets()) {
    Change& change = changes.emplace_back();
    for (const std::size_t number : set) change.push_back(std::move(edits[number]));
  }
  return changes;
}

}  // namespace lockstep::parity
