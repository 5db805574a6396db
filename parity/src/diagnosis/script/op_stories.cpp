#include <algorithm>

#include "diagnosis/script/stories.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using What = ScriptDifference::Kind;

std::vector<std::string> called_names(const Nodes& nodes, bool as_ops = false) {
  std::vector<std::string> names;
  for (const Node* node : nodes) {
    std::string name = as_ops && node->op ? std::string(node->op->name) : called_name(*node);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

/// The same draw gives other numbers: the generator was seeded otherwise, or has been drawn from more often.
Suspect other_stream(const Scripts& scripts, const Both<const Node*>& draws) {
  const Both<std::string> seeds{payload_of(*draws.left).origin.seed, payload_of(*draws.right).origin.seed};
  Both<std::vector<const Event*>> earlier;
  Both<Lines> lines;
  for (const Which side : both_sides) {
    for (const Event& event : scripts[side].events) {
      if (event.seed != seeds[side]) continue;
      if (event.kind == Event::Kind::seed) lines[side] = event.site->lines;
      if (event.kind == Event::Kind::draw) earlier[side].push_back(&event);
    }
  }
  ScriptDifference difference{.kind = What::seed, .names = {{seeds.left}, {seeds.right}}};
  if (lines.right.empty() && !lines.left.empty()) difference.side = Which::left;
  if (seeds.left == seeds.right) {
    const auto [ours, theirs] = std::ranges::mismatch(earlier.left, earlier.right, {}, &Event::count, &Event::count);
    difference = {.kind = What::draw_order,
                  .side = earlier.left.size() > earlier.right.size() ? Which::left : Which::right};
    lines = {ours == earlier.left.end() ? Lines() : (*ours)->site->lines,
             theirs == earlier.right.end() ? Lines() : (*theirs)->site->lines};
    // Draws that were skipped are not known, so a resumed run's earlier ones have nothing to be held against.
    if (scripts.sides.left->setup().skip != scripts.sides.right->setup().skip) lines = {};
  }
  for (const Which side : both_sides) append(lines[side], site_of(*draws[side]).lines);
  Suspect suspect = place(difference, lines, nullptr);
  suspect.origins.push_back({Origin::Topic::order, {}, seeds.right});
  return suspect;
}

/// A batch that one side had made before its judged steps, and the other makes now from a draw.
std::optional<Suspect> drawn_before(const Focus& focus) {
  for (const Which side : both_sides) {
    const Node* old = focus.first(opposite(side));
    const auto draw = std::ranges::find_if(focus.own[side], is_draw);
    if (old == nullptr || draw == focus.own[side].end() || payload_of(*old).origin.op != payload_of(**draw).origin.op ||
        payload_of(*old).origin.kind != DataOrigin::Kind::earlier)
      continue;
    Both<Lines> lines;
    std::tie(lines[side], lines[opposite(side)]) = std::pair(site_of(**draw).lines, site_of(*old).lines);
    return place({.kind = What::draw_order, .side = side}, lines, nullptr);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Suspect> other_draw(const Scripts& scripts, const Focus& focus) {
  const Both<const Node*> draws{focus.first(Which::left), focus.first(Which::right)};
  if (draws.left == nullptr || draws.right == nullptr || !is_draw(draws.left) || !is_draw(draws.right))
    return drawn_before(focus);
  const Both<const DataOrigin*> origins{&payload_of(*draws.left).origin, &payload_of(*draws.right).origin};
  ScriptDifference difference{What::distribution,
                              origins.right->op,
                              differing(origins.left->settings, origins.right->settings),
                              {{origins.left->op}, {origins.right->op}}};
  if (draws.left->shape != draws.right->shape)
    difference.settings.push_back({"shape", {to_string(draws.left->shape), to_string(draws.right->shape)}});
  if (origins.left->op == origins.right->op && difference.settings.empty()) return other_stream(scripts, draws);
  return place(difference, {focus.lines(Which::left), focus.lines(Which::right)}, draws.right);
}

/// A loader takes its order from a generator, from which one side has drawn more by then.
std::optional<Suspect> shifted_loader(const Scripts& scripts, const Focus& focus) {
  Both<std::vector<const Event*>> draws;
  for (const Which side : both_sides) {
    const Node* batch = focus.first(side);
    if (batch == nullptr || !is_data(batch) || site_of(*batch).loader == nullptr) return std::nullopt;
    for (const Event& event : scripts[side].events) {
      if (event.kind == Event::Kind::draw) draws[side].push_back(&event);
    }
  }
  if (draws.left.size() == draws.right.size() || scripts.sides.left->setup().skip != scripts.sides.right->setup().skip)
    return std::nullopt;
  const Which side = draws.left.size() > draws.right.size() ? Which::left : Which::right;
  const auto drawn = [](const Event* event) { return std::tie(event->seed, event->count); };
  Both<Lines> lines;
  lines[side] = (*std::ranges::mismatch(draws[side], draws[opposite(side)], {}, drawn, drawn).in1)->site->lines;
  Suspect suspect = place({.kind = What::draw_order, .side = side, .is_unlocated = true}, lines, nullptr);
  suspect.origins.push_back({Origin::Topic::input});
  return suspect;
}

std::optional<Suspect> broadcasts(const Scripts& /*scripts*/, const Focus& focus) {
  if (!focus.broadcast) return std::nullopt;
  const auto& [side, node, operands] = *focus.broadcast;
  ScriptDifference difference{.kind = What::broadcast, .owner = called_name(*node), .side = side};
  difference.names[side] = {to_string(operands.left), to_string(operands.right), to_string(node->shape)};
  Both<Lines> lines{focus.lines(Which::left), focus.lines(Which::right)};
  lines[side] = site_of(*node).lines;
  return place(difference, lines, node);
}

std::optional<Suspect> other_ops(const Scripts& scripts, const Focus& focus) {
  const Both<const Node*> first{focus.first(Which::left), focus.first(Which::right)};
  const Node* lead = focus.lead();
  ScriptDifference difference{
      .kind = What::ops, .owner = called_name(*lead), .factor = focus.factor, .reordered = focus.reordered};
  difference.names = {called_names(focus.own.left), called_names(focus.own.right)};
  for (const Which side : both_sides) {
    const Node* last = focus.operand[side];
    if (first[side] == nullptr && last != nullptr && difference.names[opposite(side)] == called_names({last}))
      difference.names[side] = called_names({last});
  }
  if (difference.names.left == difference.names.right && first.left != nullptr && first.right != nullptr &&
      site_of(*lead).function.empty())
    difference.names = {called_names(focus.own.left, true), called_names(focus.own.right, true)};
  if (first.left == nullptr && first.right == nullptr) {
    difference.kind = What::operand;
    for (const Which side : both_sides) {
      if (focus.operand[side] != nullptr) difference.names[side] = {called_name(*focus.operand[side])};
    }
  } else if (first.left != nullptr && first.right != nullptr && is_data(first.left) && is_data(first.right)) {
    difference.kind = What::data;
    difference.is_unlocated = true;
    difference.names = {{called_name(*first.left)}, {called_name(*first.right)}};
  } else if (first.left != nullptr && first.right != nullptr && first.left->op && first.right->op &&
             first.left->op->name == first.right->op->name) {
    for (const std::string_view name : differing_attributes(*first.left->op, *first.right->op)) {
      difference.kind = What::settings;
      difference.settings.push_back({std::string(name),
                                     {detail::attribute_text(*first.left->op->find(name)),
                                      detail::attribute_text(*first.right->op->find(name))}});
    }
  }
  if (difference.kind != What::operand && difference.kind != What::data &&
      (site_of(*lead).custom || is_automatic(lead)))
    difference.kind = What::gradient_rule;
  if (first.right == nullptr && first.left != nullptr) difference.side = Which::left;
  const Site& site = site_of(*lead);
  difference.is_idle_on_other =
      std::ranges::any_of(scripts[opposite(difference.side)].trace.nodes, [&](const Node& node) {
        return site.layer == nullptr && site_of(node).function == site.function && site_of(node).text == site.text;
      });
  Suspect suspect = place(difference, {focus.lines(Which::left), focus.lines(Which::right)}, lead);
  // A batch's inputs and labels come from one place, though they may be first seen on several lines.
  if (focus.stage == ScriptDifference::Stage::data && is_data(lead)) suspect.origins.push_back({Origin::Topic::input});
  return suspect;
}

}  // namespace lockstep::parity::script
