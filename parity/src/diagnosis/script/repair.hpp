#pragma once

#include <cmath>

#include "diagnosis/findings.hpp"
#include "diagnosis/script/excerpt.hpp"

namespace lockstep::parity::script {

/// How far a trial has stayed from the other side's value.
struct Miss {
  double gap = INFINITY;
  /// Numbers that are zero at the goal. Empty if they are too few to fit a setting to.
  std::vector<double> errors;
};

struct Goal {
  std::function<Miss(const Excerpt::Variation&)> miss;
  double within = 0;
};

/// That the node `end` gives `wanted`, which must outlive it. Unless `in_order`, the sides may have other layouts.
Goal goal_of(Excerpt& excerpt, int end, const Sketch& wanted, double within, bool in_order);

/// The ops of an excerpt at each of which one kind of small change reaches the goal.
struct Repairs {
  Remedy::Kind kind;
  std::vector<int> nodes;
  /// If all of a line's work is to be left out: that line, which may call the one that has the op.
  Source call;
  /// By node, if it is another setting.
  std::map<int, Attribute> settings;

  /// At the first of the nodes.
  Remedy remedy(const Excerpt& excerpt) const;
};

/// Tries the slips that people make on the `ops` of one side, the most telling kind first. `others` are the other
/// side's ops in their place, which lend their settings.
std::optional<Repairs> find_repairs(Excerpt& excerpt, const std::vector<int>& ops, const std::vector<int>& others,
                                    const Goal& goal);

}  // namespace lockstep::parity::script
