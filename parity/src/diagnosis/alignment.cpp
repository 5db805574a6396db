#include "diagnosis/alignment.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <unordered_map>

namespace lockstep::parity {
namespace {

using Kind = Node::Kind;
using Field = std::uint64_t Signature::*;
using S = Signature;

/// These are paired through the nodes that use them.
bool is_leaf(const Node& node) { return node.is_constant() || node.kind == Kind::read; }

class Aligner {
 public:
  explicit Aligner(Alignment& alignment) : left_(alignment.left), right_(alignment.right) {
    users_.resize(right_.partners.size());
    for (int index = 0; index < right_.trace.size(); ++index) {
      for (const Value input : right_[index].inputs) users_[input.node].push_back(index);
    }
  }

  /// From the surest evidence to the weakest.
  void pair_nodes() {
    pair_equal({&S::role}, [](const Node& node, const S&) { return node.key.has_value(); });
    const auto computed = [](const Node& node, const S& signature) { return !is_leaf(node) && signature.sources != 0; };
    pair_equal({&S::exact, &S::losses, &S::place}, computed);
    pair_equal({&S::exact, &S::losses}, computed);
    pair_equal({&S::local, &S::place, &S::sources, &S::losses}, computed);
    pair_equal({&S::label, &S::place, &S::sources, &S::losses}, computed);
    pair_equal({&S::local, &S::sources, &S::losses}, computed);
    pair_equal({&S::loose, &S::losses}, computed);
    pair_equal({&S::label, &S::place, &S::losses}, computed);
    spread(&S::local);
    pair_equal({&S::label, &S::sources, &S::losses}, computed);
    spread(&S::label);
    const auto any = [](const Node& node, const S&) { return !is_leaf(node); };
    pair_equal({&S::exact, &S::place}, any);
    pair_equal({&S::exact}, any);
    pair_equal({&S::local, &S::losses}, any);
    spread(&S::label);
    spread(&S::role);
    // A value that only one side goes on to use is still the same value.
    with_unused_ = true;
    spread(&S::local);
  }

 private:
  bool free_left(int node) const { return left_.partners[node] == none && (with_unused_ || !left_[node].unused); }
  bool free_right(int node) const { return right_.partners[node] == none && (with_unused_ || !right_[node].unused); }

  void pair(int on_left, int on_right) {
    left_.partners[on_left] = on_right;
    right_.partners[on_right] = on_left;
  }

  /// Where both sides have equally many nodes with the same `fields`, pairs them in order.
  void pair_equal(std::initializer_list<Field> fields, bool (*eligible)(const Node&, const S&)) {
    std::unordered_map<std::uint64_t, std::array<std::vector<int>, 2>> buckets;
    for (const AlignedSide* side : {&left_, &right_}) {
      for (int index = 0; index < side->trace.size(); ++index) {
        if (side->partners[index] != none || (*side)[index].unused ||
            !eligible((*side)[index], side->signatures[index]))
          continue;
        std::uint64_t key = 0;
        for (const Field field : fields) key = mix(key, side->signatures[index].*field);
        buckets[key][side == &left_ ? 0 : 1].push_back(index);
      }
    }
    for (const auto& [key, nodes] : buckets) {
      if (nodes[0].size() != nodes[1].size()) continue;
      for (std::size_t index = 0; index < nodes[0].size(); ++index) pair(nodes[0][index], nodes[1][index]);
    }
  }

  int likeness(Value on_left, Value on_right) const {
    if (left_.partners[on_left.node] == on_right.node) return 8;
    const S& ours = left_.signatures[on_left.node];
    const S& theirs = right_.signatures[on_right.node];
    return (ours.exact == theirs.exact ? 2 : 0) + (ours.role == theirs.role ? 1 : 0) +
           (ours.sources == theirs.sources ? 1 : 0);
  }

  /// The left node's operands, in the order that fits the right node best.
  std::vector<Value> operands_for(int on_left, int on_right) const {
    std::vector<Value> ours = left_[on_left].inputs;
    const std::vector<Value>& theirs = right_[on_right].inputs;
    if (left_[on_left].op && left_[on_left].op->numerics.commutes && ours.size() == 2 && theirs.size() == 2 &&
        likeness(ours[1], theirs[0]) + likeness(ours[0], theirs[1]) >
            likeness(ours[0], theirs[0]) + likeness(ours[1], theirs[1])) {
      std::swap(ours[0], ours[1]);
    }
    return ours;
  }

  bool has_paired_operands(int on_left, int on_right) const {
    const std::vector<Value> ours = operands_for(on_left, on_right);
    return std::ranges::equal(ours, right_[on_right].inputs, [&](Value our, Value their) {
      const bool both_leaves = is_leaf(left_[our.node]) && is_leaf(right_[their.node]);
      return both_leaves || (left_.partners[our.node] == their.node && our.output == their.output);
    });
  }

  /// Pairs ops that take paired operands.
  bool spread_forwards(Field field) {
    bool grown = false;
    for (int index = 0; index < left_.trace.size(); ++index) {
      if (is_leaf(left_[index])) continue;
      for (const Value input : left_[index].inputs) {
        if (!free_left(index) || left_.partners[input.node] == none) continue;
        const std::vector<int>& users = users_[left_.partners[input.node]];
        const auto found = std::ranges::find_if(users, [&](int user) {
          return free_right(user) && right_.signatures[user].*field == left_.signatures[index].*field &&
                 has_paired_operands(index, user);
        });
        if (found == users.end()) continue;
        pair(index, *found);
        grown = true;
      }
    }
    return grown;
  }

  /// Pairs the operands of paired nodes.
  bool spread_backwards(Field field) {
    bool grown = false;
    for (int index = left_.trace.size() - 1; index >= 0; --index) {
      const int partner = left_.partners[index];
      if (partner == none) continue;
      const std::vector<Value>& ours = left_.trace.nodes[index].inputs = operands_for(index, partner);
      const std::vector<Value>& theirs = right_[partner].inputs;
      for (std::size_t slot = 0; slot < std::min(ours.size(), theirs.size()); ++slot) {
        const int our = ours[slot].node;
        const int their = theirs[slot].node;
        // Which write a read sees is just what may differ, so that pairs writes only when nothing else has.
        if (left_[our].kind == Kind::write && field != &S::role) continue;
        const Field by = is_leaf(left_[our]) ? &S::role : field;
        if (!free_left(our) || !free_right(their) || left_.signatures[our].*by != right_.signatures[their].*by)
          continue;
        pair(our, their);
        grown = true;
      }
    }
    return grown;
  }

  void spread(Field field) {
    for (bool grown = true; grown;) {
      grown = spread_forwards(field);
      grown = spread_backwards(field) || grown;
    }
  }

  AlignedSide& left_;
  AlignedSide& right_;
  /// Of each node on the right.
  std::vector<std::vector<int>> users_;
  bool with_unused_ = false;
};

using Votes = std::map<std::pair<int, int>, int>;

/// A loop may call a layer on one input in every turn. Each such call votes only for those this near its own turn, or
/// the votes would grow with the square of the loop's length.
constexpr std::size_t neighbouring_calls = 8;

/// Paired nodes vote for the calls around them, and so do paired inputs.
Votes votes_for_calls(const Alignment& alignment) {
  const auto& [left, right, equal] = alignment;
  const std::vector<LayerCall>& ours = left.trace.calls;
  const std::vector<LayerCall>& theirs = right.trace.calls;
  Votes votes;
  const auto vote = [&](int our, int their) {
    for (; our != none && their != none && ours[our].path == theirs[their].path;
         our = ours[our].parent, their = theirs[their].parent) {
      ++votes[{our, their}];
    }
  };
  for (int index = 0; index < left.trace.size(); ++index) {
    if (left.partners[index] != none) vote(left[index].call, right[left.partners[index]].call);
  }
  // The calls of one layer on one input, on the left and on the right.
  std::map<std::tuple<int, int, std::string_view>, std::array<std::vector<int>, 2>> alike;
  for (int call = 0; call < std::ssize(ours); ++call) {
    const auto [input, output] = ours[call].input;
    if (input != none && left.partners[input] != none)
      alike[{left.partners[input], output, ours[call].path}][0].push_back(call);
  }
  for (int call = 0; call < std::ssize(theirs); ++call)
    alike[{theirs[call].input.node, theirs[call].input.output, theirs[call].path}][1].push_back(call);
  for (const auto& [key, calls] : alike) {
    for (std::size_t our = 0; our < calls[0].size(); ++our) {
      const std::size_t end = std::min(our + neighbouring_calls + 1, calls[1].size());
      for (std::size_t their = our - std::min(our, neighbouring_calls); their < end; ++their)
        vote(calls[0][our], calls[1][their]);
    }
  }
  return votes;
}

/// Whether each of two calls has a partner, and it is not the other.
bool in_other_calls(const Alignment& alignment, int on_left, int on_right) {
  if (on_left == none || on_right == none) return false;
  const int partner = alignment.left.call_partners[on_left];
  return partner != none && partner != on_right && alignment.right.call_partners[on_right] != none;
}

/// A mask that each side draws in another call of one layer looks the same, but is not.
void part_nodes_of_other_calls(Alignment& alignment) {
  for (int node = 0; node < alignment.left.trace.size(); ++node) {
    int& partner = alignment.left.partners[node];
    const Node& ours = alignment.left[node];
    if (partner == none || ours.key || alignment.equal[partner] ||
        !in_other_calls(alignment, ours.call, alignment.right[partner].call))
      continue;
    alignment.right.partners[std::exchange(partner, none)] = none;
  }
}

void pair_calls(Alignment& alignment) {
  AlignedSide& left = alignment.left;
  AlignedSide& right = alignment.right;
  const auto pair_if_free = [&](int our, int their) {
    if (left.call_partners[our] != none || right.call_partners[their] != none) return;
    left.call_partners[our] = their;
    right.call_partners[their] = our;
  };
  const Votes votes = votes_for_calls(alignment);
  std::vector<std::pair<std::pair<int, int>, int>> ranked(votes.begin(), votes.end());
  const auto depth_of = [&](int call) {
    int depth = 0;
    for (; call != none; call = left.trace.calls[call].parent) ++depth;
    return depth;
  };
  std::ranges::sort(ranked, {}, [&](const auto& entry) {
    return std::tuple(depth_of(entry.first.first), -entry.second, entry.first);
  });
  for (const auto& [calls, count] : ranked) {
    if (!in_other_calls(alignment, left.trace.calls[calls.first].parent, right.trace.calls[calls.second].parent)) {
      pair_if_free(calls.first, calls.second);
    }
  }

  // What is left is paired by path, within paired calls.
  std::multimap<std::pair<int, std::string_view>, int> unpaired;
  for (int call = 0; call < std::ssize(right.call_partners); ++call) {
    const LayerCall& theirs = right.trace.calls[call];
    if (right.call_partners[call] == none) unpaired.emplace(std::pair(theirs.parent, theirs.path), call);
  }
  for (int call = 0; call < std::ssize(left.call_partners); ++call) {
    const LayerCall& ours = left.trace.calls[call];
    const int parent = ours.parent == none ? none : left.call_partners[ours.parent];
    if (left.call_partners[call] != none || (parent == none && ours.parent != none)) continue;
    const auto [first, last] = unpaired.equal_range({parent, ours.path});
    if (first != last) pair_if_free(call, unpaired.extract(first).mapped());
  }
}

AlignedSide unpaired_side(Trace trace) {
  AlignedSide side{std::move(trace)};
  side.signatures = signatures(side.trace);
  side.partners.assign(side.trace.nodes.size(), none);
  side.call_partners.assign(side.trace.calls.size(), none);
  for (int node = 0; node < side.trace.size(); ++node) {
    if (side[node].kind == Kind::write && !side[node].unused) side.writes[side[node].variable->key].push_back(node);
  }
  return side;
}

}  // namespace

std::vector<std::string_view> differing_attributes(const OpInfo& left, const OpInfo& right) {
  std::vector<std::string_view> names;
  for (const auto& [name, ours] : left.attributes) {
    const AttributeValue* theirs = right.find(name);
    // NaN is unequal to itself, but its text is not.
    if (theirs != nullptr && ours != *theirs && detail::attribute_text(ours) != detail::attribute_text(*theirs))
      names.push_back(name);
  }
  return names;
}

bool Alignment::agree(Value on_left, Value on_right) const {
  if (on_left.output != on_right.output) return false;
  if (left.partners[on_left.node] == on_right.node) return true;
  const Node& ours = left[on_left.node];
  const Node& theirs = right[on_right.node];
  if (!is_leaf(ours) || left.signatures[on_left.node].role != right.signatures[on_right.node].role) return false;
  if (ours.kind == Kind::read) return agree(ours.inputs[0], theirs.inputs[0]);
  return ours.op ? differing_attributes(*ours.op, *theirs.op).empty() : same_values(ours.data, theirs.data);
}

Alignment align(Trace left, Trace right, const EqualNodes& equal) {
  Alignment alignment{unpaired_side(std::move(left)), unpaired_side(std::move(right))};
  alignment.equal.resize(alignment.right.partners.size());
  for (const auto& [ours, theirs] : equal) {
    if (alignment.left.partners[ours] != none || alignment.equal[theirs]) continue;
    alignment.left.partners[ours] = theirs;
    alignment.right.partners[theirs] = ours;
    alignment.equal[theirs] = true;
  }
  Aligner(alignment).pair_nodes();
  pair_calls(alignment);
  part_nodes_of_other_calls(alignment);
  return alignment;
}

}  // namespace lockstep::parity
