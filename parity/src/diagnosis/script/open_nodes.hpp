#pragma once

#include "diagnosis/by_value.hpp"
#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

bool has_several_values(const Node& node);
/// Whether its elements are its input's, in some order.
bool only_moves(const Node& node);
/// `marks` is by node.
bool takes_marked(const Node& node, const std::vector<bool>& marks);

/// Whether what has gone into a value that the other side has too is taken for another way of writing it. That makes
/// stretches shorter, but a norm or a maximum can hide a fault before it.
enum class Vouching { off, on };

/// The values of one side that lead to a differing result, and that the other side does not have.
struct OpenNodes {
  OpenNodes(const Scripts& scripts, const Trace& trace, const NodeValues& values, const std::set<Key>& results,
            Vouching vouching);

  std::vector<int> nodes;
  /// A result, or what an op makes with a weight. Other ways of writing a line do not reach that far.
  std::vector<bool> is_witness;
  std::vector<bool> is_weight;
};

}  // namespace lockstep::parity::script
