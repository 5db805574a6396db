#pragma once

#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "diagnosis/alignment.hpp"

namespace lockstep::parity {

/// One way in which two paired nodes differ.
struct Edit {
  enum class Part {
    settings,  ///< `attributes` of their op
    content,   ///< their data, or something in their op that attributes do not show
    operand,   ///< where their input `slot` comes from
    operands,  ///< their op, or how many inputs they have
    presence,  ///< a result that only one side has; the other node is `none`
  };

  Part part;
  int left = none;
  int right = none;
  std::size_t slot = 0;
  std::vector<std::string_view> attributes;
  /// The unpaired nodes that the differing operands are computed by, last first.
  std::vector<int> left_span;
  std::vector<int> right_span;

  int node(Which side) const { return side == Which::left ? left : right; }
  const std::vector<int>& span(Which side) const { return side == Which::left ? left_span : right_span; }
};

/// Edits that stand or fall together, in the order of the data's flow.
using Change = std::vector<Edit>;

/// All differences between two aligned traces.
std::vector<Change> changes_between(const Alignment& alignment);

/// The right trace, but with the left's version of `edits`. It is an `Error` if that goes round in a circle.
/// `places` is given the new number, or `none`, of each of the right's nodes and then of the left's.
Trace splice(const Alignment& alignment, std::span<const Edit> edits, std::vector<int>* places = nullptr);

/// What the results depend on, with each node after its inputs.
Trace in_flow_order(std::vector<Node> nodes);

/// Computes some nodes of each side, the left's from the right's values, as the results `probe_key` names.
Trace side_by_side(const Alignment& alignment, const std::set<int>& on_left, const std::set<int>& on_right);
inline Key probe_key(Which side, int node) { return {Group::other, side == Which::left ? "l" : "r", node}; }

/// The first nodes at which two gradient rules part, or nothing if they do the same. A null node is a rule's end.
std::optional<Both<const Node*>> first_difference(const Trace& left, const Trace& right);

/// Sets of numbers from 0 that grow together. A set is known by its least member.
class Partition {
 public:
  explicit Partition(std::size_t count);

  std::size_t set_of(std::size_t member);
  void join(std::size_t one, std::size_t other);
  std::vector<std::vector<std::size_t>> sets();

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace lockstep::parity
