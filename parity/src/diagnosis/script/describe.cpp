#include "diagnosis/script/describe.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::parity::script {
namespace {

bool do_the_same(const Node& left, const Node& right) {
  return left.op && right.op && left.op->name == right.op->name && left.op->code == right.op->code &&
         differing_attributes(*left.op, *right.op).empty();
}

/// Leaves the nodes that have no twin on the other side, unless that would leave none at all.
void drop_twins(Both<Nodes>& own) {
  Both<Nodes> rest = own;
  std::erase_if(rest.left, [&](const Node* ours) {
    const auto twin = std::ranges::find_if(rest.right, [&](const Node* theirs) { return do_the_same(*ours, *theirs); });
    return twin != rest.right.end() && (rest.right.erase(twin), true);
  });
  if (!rest.left.empty() || !rest.right.empty()) own = std::move(rest);
}

std::optional<double> factor_between(const Summary& left, const Summary& right, std::int64_t count) {
  if (!left.known || !right.known || left.squares == 0 || left.projection == 0) return std::nullopt;
  const double factor = right.projection / left.projection;
  const bool fits = same_elements({true, factor * left.sum, factor * factor * left.squares}, right, count);
  return fits && count > 1 && std::abs(factor - 1) > 1e-9 ? std::optional(factor) : std::nullopt;
}

bool reaches_a_parameter(const Trace& trace, int node) {
  std::vector<bool> reached(trace.nodes.size());
  reached[node] = true;
  for (int index = node; index < trace.size(); ++index) {
    for (const Value input : trace[index].inputs) reached[index] = reached[index] || reached[input.node];
    if (reached[index] && trace[index].kind == Node::Kind::read) return true;
  }
  return false;
}

/// An edit's span ends where another edit's begins, though the first op that differs may lie in that one.
std::vector<int> with_unpaired_inputs(const AlignedSide& side, std::vector<int> nodes) {
  std::set<int> seen(nodes.begin(), nodes.end());
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    for (const Value input : side[nodes[next]].inputs) {
      if (side.partners[input.node] == none && seen.insert(input.node).second) nodes.push_back(input.node);
    }
  }
  return nodes;
}

std::optional<Focus::Broadcast> find_broadcast(const Alignment& alignment, const Edit& edit) {
  if (edit.left == none || edit.right == none) return std::nullopt;
  for (const Which side : {Which::right, Which::left}) {
    const Trace& trace = alignment[side].trace;
    std::set<std::int64_t> other_sizes;
    for (const Node& node : alignment[opposite(side)].trace.nodes) other_sizes.insert(node.shape.count());
    const std::vector<bool> before = ancestors_of(trace, {{edit.node(side)}});
    for (int index = 0; index < trace.size(); ++index) {
      const Node& node = trace[index];
      if (!before[index] || !node.op || node.inputs.size() != 2 || other_sizes.contains(node.shape.count())) continue;
      const Both<Shape> operands{trace[node.inputs[0].node].shape, trace[node.inputs[1].node].shape};
      const std::int64_t count = operands.left.count();
      if (site_of(node).stage == Stage::forward && count > 1 && count == operands.right.count() &&
          operands.left.rank() != operands.right.rank() && node.shape.count() > count)
        return Focus::Broadcast{side, &node, operands};
    }
  }
  return std::nullopt;
}

/// Whether the sides differ only in ops that their frameworks added to take gradients.
bool is_in_gradients_flow(const Focus& focus) {
  const auto counts = [](const Node* node) { return is_data(node) || is_automatic(node); };
  // What uses a gradient that has piled up may be the script's own code, such as its clipping.
  const auto piles_up = [&](Which side) { return std::ranges::any_of(focus.own[side], is_accumulation); };
  return is_automatic(focus.lead()) || piles_up(Which::left) != piles_up(Which::right) ||
         (std::ranges::all_of(focus.own.left, counts) && std::ranges::all_of(focus.own.right, counts) &&
          is_automatic(focus.user.right != nullptr ? focus.user.right : focus.user.left));
}

bool is_in_training(const Focus& focus) {
  return is_in_gradients_flow(focus) || site_of(*focus.lead()).stage == Stage::update || focus.user.left == nullptr ||
         focus.user.right == nullptr;
}

bool is_used_in_backward(const Focus& focus) {
  return is_automatic(focus.user.right != nullptr ? focus.user.right : focus.user.left);
}

bool is_saved_for_backward(const Focus& focus) { return is_used_in_backward(focus) && !site_of(*focus.lead()).custom; }

/// A layer that draws more first values shifts all later draws, and with them the order of the data.
bool may_be_shifted(const Focus& focus) {
  const Both<const Node*> first{focus.first(Which::left), focus.first(Which::right)};
  return first.left != nullptr && first.right != nullptr && is_draw(first.left) && is_draw(first.right) &&
         first.left->shape == first.right->shape;
}

bool anywhere(const Focus& /*focus*/) { return true; }

struct Teller {
  Story* story;
  bool (*applies)(const Focus&);
  /// Whether what it tells may just follow from an earlier cause.
  bool may_follow = false;
};

constexpr std::array tellers{Teller{scaled_loss, anywhere},
                             Teller{shared_storage, is_in_training},
                             Teller{redone_in_backward, is_in_gradients_flow},
                             Teller{gradient_piles_up, is_in_gradients_flow},
                             Teller{other_size, is_in_gradients_flow},
                             Teller{gradient_stops, is_in_gradients_flow},
                             Teller{other_optimizer, anywhere},
                             Teller{missing_update, is_in_training, true},
                             Teller{other_size, is_in_training, true},
                             Teller{other_phase, anywhere},
                             Teller{further_call, anywhere},
                             Teller{other_layer_setting, anywhere},
                             Teller{other_size, may_be_shifted},
                             Teller{other_draw, anywhere},
                             Teller{other_loader, anywhere},
                             Teller{gradient_stops, is_saved_for_backward, true},
                             Teller{broadcasts, anywhere},
                             Teller{other_ops, anywhere}};

}  // namespace

Described describe(const Scripts& scripts, const Alignment& alignment, const Both<NodeValues>& values,
                   const Edit& edit) {
  Focus focus;
  Both<int> operands{none, none};
  Both<Nodes> matched;
  for (const Which side : both_sides) {
    const int node = edit.node(side);
    if (node == none) continue;
    const Trace& trace = alignment[side].trace;
    std::vector<int> own = edit.span(side);
    if (site_of(trace[node]).stage == Stage::forward) own = with_unpaired_inputs(alignment[side], std::move(own));
    if (edit.part == Edit::Part::operand || edit.part == Edit::Part::presence) {
      operands[side] = trace[node].inputs[edit.slot].node;
      focus.operand[side] = &trace[operands[side]];
    } else {
      own.push_back(node);
    }
    focus.user[side] = &trace[node];
    const NodeValues& known = values[side];
    std::ranges::sort(own, {}, [&](int each) { return std::pair(known.times[each], each); });
    for (const int each : own) {
      const bool is_real = is_data(&trace[each]) || (trace[each].op && !is_stop(trace[each]));
      const bool only_moves = known.matched[each] || (payload_of(trace[each]).is_view && each != node);
      if (is_real && known.times[each] != NodeValues::never)
        (only_moves ? matched : focus.own)[side].push_back(&trace[each]);
    }
    // An old gradient that is not zero is a side's own, even if the other has kept the same numbers as its momentum.
    if (operands[side] != none && is_accumulation(&trace[node]) && is_data(focus.operand[side]) &&
        known.summaries[operands[side]].squares > 0)
      focus.own[side] = {focus.operand[side], focus.user[side]};
  }
  // Where all elements are the same, it is their order that differs.
  if (focus.own.left.empty() && focus.own.right.empty()) focus.own = matched;
  focus.reordered = operands.left != none && operands.right != none &&
                    focus.operand.left->shape == focus.operand.right->shape && focus.operand.left->shape.count() > 1 &&
                    same_elements(values.left.summaries[operands.left], values.right.summaries[operands.right],
                                  focus.operand.left->shape.count());
  drop_twins(focus.own);
  for (const Which side : both_sides) {
    for (const Node* node : focus.own[side]) {
      for (const Value input : is_automatic(node) ? node->inputs : std::vector<Value>()) {
        if (is_automatic(&alignment[side][input.node])) focus.terms[side].push_back(&alignment[side][input.node]);
      }
    }
  }
  if (operands.left != none && operands.right != none) {
    focus.factor = factor_between(values.left.summaries[operands.left], values.right.summaries[operands.right],
                                  focus.operand.left->shape.count());
  }
  if (edit.right != none && reaches_a_parameter(alignment.right.trace, edit.right)) {
    focus.stage = ScriptDifference::Stage::first_values;
  } else if (edit.right != none && !scripts[Which::right].is_tail() && focus.lead()->shape.count() > 1 &&
             site_of(*focus.lead()).stage == Stage::forward && site_of(*focus.lead()).layer == nullptr &&
             alignment.right.signatures[operands.right == none ? edit.right : operands.right].sources == 0) {
    focus.stage = ScriptDifference::Stage::data;
  }
  focus.broadcast = find_broadcast(alignment, edit);
  return describe(scripts, focus);
}

Described describe(const Scripts& scripts, const Focus& focus) {
  Described described{.in_backward = is_used_in_backward(focus)};
  for (const Teller& teller : tellers) {
    std::optional<Suspect> suspect = teller.applies(focus) ? teller.story(scripts, focus) : std::nullopt;
    if (!suspect) continue;
    described.suspect = std::move(*suspect);
    described.may_follow = teller.may_follow;
    if (teller.story == other_ops) {
      // Autograd, and a library's optimizer with equal settings, differ only for a reason that is none of theirs.
      const Site& site = site_of(*focus.lead());
      const bool only_passes_on = focus.own.left.empty() && focus.own.right.empty() && focus.operand.right != nullptr &&
                                  is_automatic(focus.operand.right);
      described.may_follow =
          is_in_gradients_flow(focus) || (site.stage == Stage::update && site.library) || only_passes_on;
    }
    auto& difference = std::get<ScriptDifference>(described.suspect.finding.what);
    if (teller.story != other_size) difference.stage = focus.stage;
    if (focus.user.left == nullptr || focus.user.right == nullptr) break;
    const Both<const Site*> sites{&site_of(*focus.user.left), &site_of(*focus.user.right)};
    if (sites.left->compiled != sites.right->compiled && sites.left->text == sites.right->text)
      difference.compiled = sites.left->compiled ? Which::left : Which::right;
    break;
  }
  return described;
}

}  // namespace lockstep::parity::script
