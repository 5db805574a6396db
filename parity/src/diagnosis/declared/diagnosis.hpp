#pragma once

#include "compare/comparison.hpp"
#include "diagnosis/findings.hpp"
#include "sides/record/declarations.hpp"

namespace lockstep::parity::declared {

/// One record at the step where two diverge.
struct Side {
  /// As in run.json: "pytorch", "keras", or anything else.
  std::string framework;
  const Values& before;
  const Values& after;
  /// The tensors whose gradients its optimizers applied: its own, or those of the record that it followed.
  const Values& applied;
  Declarations says;
};

/// Adds the settings that two records declare differently and that can explain the tensors that diverged. One is
/// confirmed where recomputing from the records shows its effect.
void diagnose(const Side& left, const Side& right, const Comparison& comparison, Diagnosis& diagnosis);

// What the parts of `diagnose` share.

using Numbers = std::vector<double>;

struct Divergence {
  const Side& left;
  const Side& right;
  std::set<Key> diverged;
  Diagnosis& found;

  bool in(Group group) const;
  /// Whether a loss, an output or a gradient diverged, which no optimizer's or statistic's setting explains.
  bool flow_diverged() const { return in(Group::loss) || in(Group::output) || in(Group::grad); }
  /// Adds the finding, or its site to one that is the same.
  void add(Declared what, const std::string& site, Both<Source> sources, bool confirmed = false);
};

Declared setting_of(const std::string& owner, const std::string& name, const Settings& left, const Settings& right);

/// Empty if there is no such tensor.
Numbers numbers_of(const Values& tensors, const Key& key);
/// Whether what was recorded is clearly what `expected` predicts, and not what `otherwise` does.
bool decides(const Numbers& recorded, const Numbers& expected, const Numbers& otherwise);

/// Layers whose outputs differ: phases, epsilons, geometry, or whatever lies between two layers.
void examine_layers(Divergence& divergence);
/// Batch norms whose moving statistics differ.
void examine_statistics(Divergence& divergence);
/// Optimizers whose updates differ.
void examine_updates(Divergence& divergence);

}  // namespace lockstep::parity::declared
