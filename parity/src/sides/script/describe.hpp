#pragma once

#include "sides/script/results.hpp"

namespace lockstep::parity::script {

/// The nodes at which two scripts part.
struct Focus {
  /// Those that only this side runs, the earliest first.
  Both<std::vector<const Node*>> own;
  /// Where their result is used, and that result; null if a side has no such place.
  Both<const Node*> user{};
  Both<const Node*> operand{};
  /// The gradients that the own nodes of a backward pass take in.
  Both<std::vector<const Node*>> terms;
  ScriptDifference::Stage stage = ScriptDifference::Stage::step;
  std::optional<double> factor;
};

/// Says what a difference between two scripts' traces is in their authors' terms, and which line holds it.
class Describer {
 public:
  /// All must outlive it.
  Describer(const Both<const Script*>& scripts, const std::vector<Result>& results);

  Described describe(const Alignment& alignment, const Both<NodeValues>& values, const Edit& edit) const;
  Described describe(const Focus& focus) const;

  /// Gives a difference its lines, and an origin that it shares with all others at the first of them.
  Suspect place(ScriptDifference difference, const Leads& leads, const Node* node) const;

 private:
  /// Whether each side's line is one that the other script lacks.
  bool is_edited(const Both<Source>& sources) const;
  using Kind = ScriptDifference::Kind;

  Both<const Layer*> layers_of(const Focus& focus) const;
  std::optional<Suspect> as_further_call(const Focus& focus) const;
  std::optional<Suspect> as_phase(const Focus& focus) const;
  std::optional<Suspect> as_layer_setting(const Focus& focus) const;
  /// Of a layer that `line` makes. Its own ops may agree, as when a setting only makes a mask for later layers.
  std::optional<Suspect> as_setting_at(const Source& line) const;
  /// A parameter of another size may not show before its gradient does, as an embedding with a spare row. Nor may one
  /// that a side lacks.
  std::optional<Suspect> as_other_size() const;
  /// A layer that draws more first values shifts all later draws, and with them the order of the data.
  std::optional<Suspect> as_shifted_draws(const Suspect& suspect, const Focus& focus) const;
  std::optional<Suspect> as_optimizer(const Focus& focus) const;
  std::optional<Suspect> as_missing_update(const Focus& focus) const;
  std::optional<Suspect> as_draw(const Focus& focus) const;
  std::optional<Suspect> as_gradient_flow(const Focus& focus) const;
  std::optional<Suspect> as_stop() const;
  Suspect as_ops(const Focus& focus) const;
  Suspect as_stream(const Both<const Node*>& draws) const;
  /// The first place on either side where a gradient is stopped on its way from a loss, and the other's is not.
  std::optional<std::pair<Which, const Node*>> own_stop() const;

  Both<const Script*> scripts_;
  const std::vector<Result>& results_;
  LineFinder lines_;
};

}  // namespace lockstep::parity::script
