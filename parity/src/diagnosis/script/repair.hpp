#pragma once

#include "diagnosis/findings.hpp"
#include "diagnosis/script/excerpt.hpp"

namespace lockstep::parity::script {

/// The value that a side should have given at the node `end` of an excerpt, and how near it must come.
struct Goal {
  int end;
  const Sketch& wanted;
  double within;
  /// Whether the order of the elements counts. The sides may keep them in other layouts.
  bool in_order;
};

/// The ops of an excerpt at each of which one kind of small change reaches the goal.
struct Repairs {
  Remedy::Kind kind;
  std::vector<int> nodes;
};

/// Tries the slips that people make on the `ops` of one side, the most telling kind first. `others` are the other
/// side's ops in their place, which lend their settings.
std::optional<Repairs> find_repairs(Excerpt& excerpt, const std::vector<int>& ops, const std::vector<int>& others,
                                    const Goal& goal);

}  // namespace lockstep::parity::script
