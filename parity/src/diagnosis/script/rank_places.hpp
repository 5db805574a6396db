#pragma once

#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// The nodes that do the same on some ranks, by rank.
using Instance = std::map<int, int>;
/// All instances that one place in the code has made.
using Instances = std::vector<Instance>;

/// What tells apart the places on one line, beside their ops: nothing, their stages and libraries' lines, or also
/// their shapes.
enum class Grain { line, code, shape };

int rank_of(const Node& node);
/// One of an op's several values has that op's name.
std::string_view op_of(const Node& node);
int first_of(const Instances& place);
std::vector<int> nodes_of(const std::vector<Instances>& places);

/// Sorts the nodes of several ranks by the places in the code that made them.
class RankPlaces {
 public:
  /// Where the losses agree, the forward pass is not at fault, and its nodes are left out.
  RankPlaces(const Trace& trace, bool with_forward_pass);

  /// In the order of their first nodes. A line may serve several callers, of which one or all may be at fault.
  std::vector<Instances> where(const std::function<bool(int)>& is_taken, Grain grain) const;
  /// Whether it belongs to a backward pass, or is made from a gradient.
  bool is_backward(int node) const { return is_backward_[node]; }

 private:
  bool is_open(int node) const;

  const Trace& trace_;
  bool with_forward_pass_;
  std::vector<bool> is_backward_;
  std::vector<bool> leads_to_gradient_;
};

}  // namespace lockstep::parity::script
