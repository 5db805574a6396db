#pragma once

#include <vector>

#include "trace/signature.hpp"
#include "trace/turn.hpp"

namespace lockstep::parity {

/// One of two traces, with the other's counterpart of each node and layer call, or `none`.
struct AlignedSide {
  Trace trace;
  std::vector<Signature> signatures;
  std::vector<int> partners;
  std::vector<int> call_partners;
  /// Of each variable, in order.
  std::map<Key, std::vector<int>> writes;

  const Node& operator[](int node) const { return trace[node]; }
};

/// Pairs nodes by the flow of data, not by the order in which they ran. A poor pairing makes differences look larger
/// than they are, but never makes a splice wrong.
struct Alignment {
  AlignedSide left;
  AlignedSide right;
  /// For each node on the right: whether it is known to hold its partner's values, so that they need no edit.
  std::vector<bool> equal;

  const AlignedSide& operator[](Which side) const { return side == Which::left ? left : right; }
  /// Whether two operands are counterparts, or interchangeable.
  bool agree(Value on_left, Value on_right) const;
};

/// Nodes on the left and on the right that hold the same values.
using EqualNodes = std::vector<Both<int>>;

/// The operands of a commutative op on the left may come back swapped.
Alignment align(Trace left, Trace right, const EqualNodes& equal = {});

/// The attributes in which two ops of one name differ.
std::vector<std::string_view> differing_attributes(const OpInfo& left, const OpInfo& right);

}  // namespace lockstep::parity
