#pragma once

#include "diagnosis/script/repair.hpp"
#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// The step of a side with several ranks, for trying changes to it against what the other side has. Nodes are known by
/// their numbers in `trace`.
class RankTrials {
 public:
  /// `group` is that of the results to reach. Losses need only add up to the other side's. Without a group, the
  /// replicas' weights must agree with each other.
  RankTrials(const Scripts& scripts, Which side, std::optional<Group> group);

  const Trace& trace() const { return trace_; }
  /// The node of a rank's gradient for a weight as the backward pass gives it, or as the update takes it; or `none`.
  int gradient_of(const StateTensor& shard, bool at_update) const;
  /// Of the trace's values.
  const std::vector<Summary>& summaries();
  /// Whether there is anything to mend.
  bool is_apart() const { return within_ > 0; }

  /// Has the trials that follow replay only what these nodes lead to.
  void confine_to(const std::vector<int>& nodes);
  /// A change to a copy of the excerpt, in which a node is at `place_of`.
  bool is_mended_by(const Excerpt::Variation& variation) { return miss(variation).gap <= within_; }
  int place_of(int node) const { return excerpt_->place_of(side_, node); }
  /// The nodes at each of which a slip mends it.
  std::optional<std::pair<std::vector<int>, Remedy>> repair(const std::vector<int>& nodes);

 private:
  /// The nodes that hold a result, and what it should be. Without that, its two nodes should be equal.
  struct Target {
    Key key;
    std::vector<int> nodes;
    Tensor wanted;
  };

  Miss miss(const Excerpt::Variation& variation);
  Miss miss_of(const std::map<int, Sketch>& sketches) const;

  const Script& script_;
  Which side_;
  Trace trace_;
  std::map<Value, int> nodes_;
  std::vector<Target> targets_;
  std::map<int, Sketch> unchanged_;
  double within_ = 0;
  std::vector<Summary> summaries_;
  std::optional<Excerpt> excerpt_;
};

}  // namespace lockstep::parity::script
