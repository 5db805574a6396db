#include "diagnosis/script/describe.hpp"

#include <algorithm>
#include <cmath>

#include "diagnosis/script/stretch.hpp"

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
  if (!left.known || !right.known || left.projection == 0 || right.projection == 0) return std::nullopt;
  const double factor = right.projection / left.projection;
  const bool fits = same_elements({true, factor * left.sum, factor * factor * left.squares}, right, count);
  return fits && count > 1 && std::abs(factor - 1) > 1e-9 ? std::optional(factor) : std::nullopt;
}

void compare_operands(Focus& focus, const Both<NodeValues>& values, const Both<int>& operands) {
  const Both<Summary> summaries{values.left.summaries[operands.left], values.right.summaries[operands.right]};
  const Shape& shape = focus.operand.left->shape;
  if (shape != focus.operand.right->shape) return;
  focus.reordered = shape.count() > 1 && summaries.left.known && summaries.right.known &&
                    same_elements(summaries.left, summaries.right, shape.count());
  focus.factor = factor_between(summaries.left, summaries.right, shape.count());
}

/// Of each side's own nodes, the lines whose code the other's do not have.
Both<Lines> lines_apart(const Both<Nodes>& own) {
  Both<Lines> lines;
  for (const Which side : both_sides) {
    std::set<std::string_view> theirs;
    for (const Node* node : own[opposite(side)]) theirs.insert(site_of(*node).text);
    Nodes nodes = own[side];
    std::erase_if(nodes, [&](const Node* node) { return theirs.contains(site_of(*node).text); });
    lines[side] = lines_of(nodes);
  }
  return lines;
}

std::set<Source> lines_run(const Both<Nodes>& own) {
  std::set<Source> lines;
  for (const Which side : both_sides) {
    for (const Node* node : own[side]) lines.insert(innermost(site_of(*node).lines));
  }
  return lines;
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

/// Of two tensors that the other side has too, each element meets all of the other's.
std::optional<Focus::Broadcast> find_broadcast(const Alignment& alignment, const Both<NodeValues>& values,
                                               const Edit& edit) {
  if (edit.left == none || edit.right == none) return std::nullopt;
  for (const Which side : {Which::right, Which::left}) {
    const Trace& trace = alignment[side].trace;
    const auto is_shared = [&](Value input) -> bool { return values[side].matched[input.node]; };
    const auto broadcasts = [&](int index) {
      const Node& node = trace[index];
      if (!node.op || node.inputs.size() != 2 || site_of(node).stage != Stage::forward) return false;
      const auto [one, other] = std::pair(node.inputs[0].node, node.inputs[1].node);
      const std::int64_t count = trace[one].shape.count();
      const std::vector<Node>& theirs = alignment[opposite(side)].trace.nodes;
      return count > 1 && count == trace[other].shape.count() && node.shape.count() > count &&
             trace[one].shape.rank() != trace[other].shape.rank() && std::ranges::all_of(node.inputs, is_shared) &&
             !same_elements(values[side].summaries[one], values[side].summaries[other], count) &&
             std::ranges::count(theirs, node.shape.count(), [](const Node& each) { return each.shape.count(); }) == 0;
    };
    std::vector<int> pending{edit.node(side)};
    for (std::set<int> seen; !pending.empty();) {
      const int index = pending.back();
      pending.pop_back();
      const Node& node = trace[index];
      if (!seen.insert(index).second || values[side].matched[index]) continue;
      if (broadcasts(index))
        return Focus::Broadcast{side, &node, {trace[node.inputs[0].node].shape, trace[node.inputs[1].node].shape}};
      for (const Value input : node.inputs) pending.push_back(input.node);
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
  return std::ranges::any_of(focus.own.left, is_draw) && std::ranges::any_of(focus.own.right, is_draw);
}

bool is_unproven(const Focus& focus) { return !focus.is_stretch; }

/// An optimizer of the user's own may well do what another class does.
bool updates_by_hand(const Focus& focus) {
  const auto is_own = [](const Node* node) { return node->op && !site_of(*node).library && !site_of(*node).compiled; };
  return std::ranges::any_of(focus.own.left, is_own) || std::ranges::any_of(focus.own.right, is_own) ||
         is_own(focus.user.left) || is_own(focus.user.right);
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
                             Teller{other_optimizer, is_unproven},
                             Teller{missing_update, is_in_training, true},
                             Teller{other_size, is_in_training, true},
                             Teller{other_phase, anywhere},
                             Teller{further_call, anywhere},
                             Teller{other_layer_setting, anywhere},
                             Teller{other_size, may_be_shifted},
                             Teller{other_draw, anywhere},
                             Teller{other_loader, anywhere},
                             Teller{shifted_loader, anywhere},
                             Teller{gradient_stops, is_saved_for_backward, true},
                             Teller{broadcasts, anywhere},
                             Teller{other_ops, anywhere}};

/// What a change's story can rest on, but for its values. The turns of a loop, and the blocks of a deep model, share
/// it.
auto likeness_of(const Alignment& alignment, const Edit& edit) {
  using Code = std::tuple<Lines, Source, Stage, std::string_view>;
  Both<std::set<Code>> code;
  for (const Which side : both_sides) {
    std::vector<int> nodes = edit.span(side);
    if (edit.node(side) != none) nodes.push_back(edit.node(side));
    for (const int index : nodes) {
      const Node& node = alignment[side][index];
      const Site& site = site_of(node);
      code[side].emplace(site.lines, site.layer != nullptr ? innermost(site.layer->made) : Source(), site.stage,
                         node.op ? node.op->name : "");
    }
  }
  return std::tuple(edit.part, edit.slot, edit.attributes, code.left, code.right);
}

Described describe_edit(const Scripts& scripts, const Alignment& alignment, const Both<NodeValues>& values,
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
  const Both<Lines> stretch = lines_apart(focus.own);
  std::set<Source> lines = lines_run(focus.own);
  drop_twins(focus.own);
  for (const Which side : both_sides) {
    for (const Node* node : focus.own[side]) {
      for (const Value input : is_automatic(node) ? node->inputs : std::vector<Value>()) {
        if (is_automatic(&alignment[side][input.node])) focus.terms[side].push_back(&alignment[side][input.node]);
      }
    }
  }
  if (operands.left != none && operands.right != none) compare_operands(focus, values, operands);
  if (edit.right != none && reaches_a_parameter(alignment.right.trace, edit.right)) {
    focus.stage = Finding::Stage::first_values;
  } else if (edit.right != none && !scripts[Which::right].updates.empty() && focus.lead()->shape.count() > 1 &&
             site_of(*focus.lead()).stage == Stage::forward && site_of(*focus.lead()).layer == nullptr &&
             alignment.right.signatures[operands.right == none ? edit.right : operands.right].sources == 0) {
    focus.stage = Finding::Stage::data;
  }
  focus.broadcast = find_broadcast(alignment, values, edit);
  Described described = describe(scripts, focus);
  described.lines = std::move(lines);
  if (!described.is_doubtful) return described;
  described.suspect.finding.stretch = stretch;
  const bool is_long = stretch.left.size() > 1 || stretch.right.size() > 1;
  described.suspect.finding.is_unlocated = is_long;
  // Between two versions of one program, the code around a change has paired its ops.
  described.is_doubtful = is_long || site_of(*focus.user.left).text != site_of(*focus.user.right).text;
  return described;
}

}  // namespace

std::vector<Described> describe(const Scripts& scripts, const Alignment& alignment, const Both<NodeValues>& values,
                                std::vector<Change> changes) {
  // A story may look at the whole step, so telling each change would cost the square of its length.
  std::map<decltype(likeness_of(alignment, {})), std::size_t> told;
  std::vector<Described> described;
  for (Change& change : changes) {
    const Edit& edit = change.front();
    const auto [like, is_new] = told.try_emplace(likeness_of(alignment, edit), described.size());
    if (is_new) described.push_back(describe_edit(scripts, alignment, values, edit));
    Suspect& suspect = described[like->second].suspect;
    const int earliest = edit.right_span.empty() ? edit.right : edit.right_span.back();
    if (!is_new && earliest != none && !suspect.finding.site.empty())
      suspect.finding.other_sites.push_back(layer_path(site_of(alignment.right[earliest])));
    std::ranges::move(change, std::back_inserter(suspect.edits));
  }
  return described;
}

std::optional<Described> describe_stretch(const Scripts& scripts, const Round& round, const Described& doubtful) {
  std::optional<Stretch> stretch = find_stretch(scripts, round);
  if (!stretch) return std::nullopt;
  Focus& focus = stretch->focus;
  focus.stage = doubtful.suspect.finding.stage;
  compare_operands(focus, round.values, stretch->ends);
  const Both<Lines> lines = stretch->lines();
  Described described = describe(scripts, focus);
  described.mends_losses = stretch->mends_losses;
  described.lines = lines_run(focus.own);
  if (!described.is_doubtful) return described;
  Finding& finding = described.suspect.finding;
  finding.stretch = lines;
  // A library's whole model is one line of the user's, which says nothing of where a copy of it has gone wrong.
  const bool is_whole_model = scripts[Which::left].predicts() && !stretch->remedy && !is_one_place(focus.own.right) &&
                              !focus.own.left.empty() && in_built_in_layer(site_of(*focus.own.left[0]));
  finding.is_unlocated = stretch->is_wide() || is_whole_model;
  finding.remedy = stretch->remedy;
  // Of several lines the first is only where the stretch begins, so a side with a single one is looked at first.
  const auto weight = [&](Which side) {
    const bool is_single = lines[side].size() == 1;
    return std::tuple(stretch->remedy && stretch->remedy->side == side, is_single,
                      is_single && !in_built_in_layer(site_of(*focus.first(side))), !lines[side].empty());
  };
  // The line that made a layer has a say only through its settings.
  for (const Which side : both_sides) {
    if (!lines[side].empty() && has_other_class(finding, OtherOps::Role::plain) && !stretch->is_setting[side])
      finding.sources[side] = innermost(site_of(*focus.first(side)).lines);
  }
  finding.first_source =
      finding.sources[is_whole_model ? Which::right : std::ranges::max({Which::right, Which::left}, {}, weight)];
  described.suspect.origins.front() = {Origin::Topic::ops, {finding.first_source, {}}};
  return described;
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
    Finding& finding = described.suspect.finding;
    if (teller.story != other_size) finding.stage = focus.stage;
    if (focus.user.left == nullptr || focus.user.right == nullptr) break;
    described.is_doubtful = !described.in_backward && !described.may_follow &&
                            focus.stage != Finding::Stage::first_values && finding.as<OtherConstant>() == nullptr &&
                            (teller.story == other_ops || has_other_class(finding, OtherOps::Role::layer) ||
                             (has_other_class(finding, OtherOps::Role::optimizer) && updates_by_hand(focus)));
    const Both<const Site*> sites{&site_of(*focus.user.left), &site_of(*focus.user.right)};
    if (sites.left->compiled != sites.right->compiled && sites.left->text == sites.right->text)
      finding.compiled = sites.left->compiled ? Which::left : Which::right;
    break;
  }
  return described;
}

}  // namespace lockstep::parity::script
