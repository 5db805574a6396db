#pragma once

#include "diagnosis/suspects.hpp"
#include "pairing/results.hpp"

// What can be said of the place where two scripts part. Each story rests on something that was observed, and names the
// line of an op, or the line that was seen to give a layer, an optimizer or a loader its setting. None reads the
// source.
namespace lockstep::parity::script {

/// The latest turns of two scripts, and their common results.
struct Scripts {
  Both<const Script*> sides;
  const std::vector<Result>& results;
  /// Between two frameworks: the side that is not the port.
  std::optional<Which> original;

  const Step& operator[](Which side) const { return sides[side]->step(); }
};

using Nodes = std::vector<const Node*>;

/// The nodes at which two scripts part.
struct Focus {
  /// Those that only this side runs, the earliest first.
  Both<Nodes> own;
  /// Where their result is used, and that result; null if a side has no such place.
  Both<const Node*> user{};
  Both<const Node*> operand{};
  /// The gradients that the own nodes of a backward pass take in.
  Both<Nodes> terms;
  Finding::Stage stage = Finding::Stage::step;
  /// If the right's result there is a multiple of the left's, and whether it has the left's elements in another order.
  std::optional<double> factor;
  bool reordered = false;
  /// An op on the way here that spreads both its operands to a size that the other side has nowhere.
  struct Broadcast {
    Which side;
    const Node* node;
    Both<Shape> operands;
  };
  std::optional<Broadcast> broadcast;
  /// Whether replays have shown that the sides part just here.
  bool is_stretch = false;

  const Node* first(Which side) const { return own[side].empty() ? nullptr : own[side].front(); }
  /// The node that stands for the whole difference.
  const Node* lead() const;
  /// The lines of a side's part: those of its own ops, or without any those around the gap.
  Lines lines(Which side) const;
};

bool is_data(const Node* node);
bool is_draw(const Node* node);
/// Whether the framework added it to take a gradient.
bool is_automatic(const Node* node);
bool is_accumulation(const Node* node);
/// `sum` adds a gradient to one that the side should have cleared.
Suspect piled_gradient(const Scripts& scripts, Which side, const Node& sum);
bool in_built_in_layer(const Site& site);
/// Empty outside layers, and in updates.
std::string layer_path(const Site& site);
/// What the user called: a layer, a library's function, or the op itself.
std::string called_name(const Node& node);
/// The line that has the say in a node: its own, or that which made its built-in layer.
Source line_of(const Node& node);
Lines lines_of(const Nodes& nodes);
/// Whether they lie on one line, and that line is not all there is to say of a library's whole model.
bool is_one_place(const Nodes& nodes);
std::vector<NamedValues> differing(const Settings& left, const Settings& right);

/// Each side has one layer or optimizer, of this class.
OtherOps other_class(OtherOps::Role role, const std::string& left, const std::string& right);
bool has_other_class(const Finding& finding, OtherOps::Role role);

/// Gives a difference its lines, of which each side's first is the one to look at. It shares an origin with all others
/// at that line.
Suspect place(Disagreement what, Which side, const Both<Lines>& lines, const Node* node);

using Story = std::optional<Suspect>(const Scripts& scripts, const Focus& focus);

// Of gradients and updates.
Story scaled_loss, redone_in_backward, gradient_piles_up, gradient_stops, shared_storage, other_optimizer,
    missing_update;
// Of layers and loaders.
Story other_size, other_phase, further_call, other_layer_setting, other_loader;
// Of ops and draws. The last always fits.
Story other_draw, shifted_loader, broadcasts, other_ops;

/// A loader's settings that decide its batches and differ, with the lines that gave them. Nothing if none does.
std::optional<std::pair<std::vector<NamedValues>, Both<Lines>>> loaders_differ(const Both<const Layer*>& loaders);

}  // namespace lockstep::parity::script
