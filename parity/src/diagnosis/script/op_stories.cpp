#include <algorithm>

#include "diagnosis/script/stories.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

std::vector<std::string_view> called_names(const Nodes& nodes, bool as_ops = false) {
  std::vector<std::string_view> names;
  for (const Node* node : nodes) {
    if (is_stop(*node) && nodes.size() > 1) continue;
    const std::string_view name = as_ops && node->op ? node->op->name : detail::intern(called_name(*node));
    if (std::ranges::count(names, name) == 0) names.push_back(name);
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
  Which odd = lines.right.empty() && !lines.left.empty() ? Which::left : Which::right;
  if (seeds.left == seeds.right) {
    const auto [ours, theirs] = std::ranges::mismatch(earlier.left, earlier.right, {}, &Event::count, &Event::count);
    odd = earlier.left.size() > earlier.right.size() ? Which::left : Which::right;
    lines = {ours == earlier.left.end() ? Lines() : (*ours)->site->lines,
             theirs == earlier.right.end() ? Lines() : (*theirs)->site->lines};
    // Draws that were skipped are not known, so a resumed run's earlier ones have nothing to be held against.
    if (scripts.sides.left->setup().skip != scripts.sides.right->setup().skip) lines = {};
  }
  for (const Which side : both_sides) append(lines[side], site_of(*draws[side]).lines);
  Suspect suspect = place(OtherStream{seeds}, odd, lines, nullptr);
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
    return place(OtherStream(), side, lines, nullptr);
  }
  return std::nullopt;
}

OtherOps ops_apart(const Scripts& scripts, const Focus& focus) {
  const Site& site = site_of(*focus.lead());
  OtherOps ops{.role = site.custom || is_automatic(focus.lead()) ? OtherOps::Role::backward : OtherOps::Role::plain,
               .factor = focus.factor,
               .reordered = focus.reordered};
  Both<std::vector<std::string_view>> names{called_names(focus.own.left), called_names(focus.own.right)};
  for (const Which side : both_sides) {
    const Node* last = focus.operand[side];
    if (focus.own[side].empty() && last != nullptr && names[opposite(side)] == called_names({last}))
      names[side] = called_names({last});
  }
  const bool both_run = !focus.own.left.empty() && !focus.own.right.empty();
  if (names.left == names.right && both_run && site.function.empty())
    names = {called_names(focus.own.left, true), called_names(focus.own.right, true)};
  const auto is_same_call = [&](const Node& node) {
    return site.layer == nullptr && site_of(node).function == site.function && site_of(node).text == site.text;
  };
  for (const Which side : both_sides) {
    ops.branches[side] = {
        .functions = names[side],
        .passes_on = names[side].empty(),
        .is_idle = names[side].empty() && std::ranges::any_of(scripts[side].trace.nodes, is_same_call)};
  }
  const Both<const OpInfo*> first{both_run ? focus.own.left[0]->op.get() : nullptr,
                                  both_run ? focus.own.right[0]->op.get() : nullptr};
  if (first.left != nullptr && first.right != nullptr && first.left->name == first.right->name)
    ops.settings = values_of(differing_attributes(*first.left, *first.right), *first.left, *first.right);
  return ops;
}

Disagreement plain_difference(const Scripts& scripts, const Focus& focus) {
  const Both<const Node*> first{focus.first(Which::left), focus.first(Which::right)};
  const auto name_of = [](const Node* node) { return node != nullptr ? called_name(*node) : "nothing"; };
  if (first.left == nullptr && first.right == nullptr)
    return OtherInput{detail::intern(name_of(focus.lead())),
                      {name_of(focus.operand.left), name_of(focus.operand.right)}};
  if (first.left != nullptr && first.right != nullptr && is_data(first.left) && is_data(first.right))
    return OtherConstant{{name_of(first.left), name_of(first.right)}};
  OtherOps ops = ops_apart(scripts, focus);
  if (ops.settings.empty() || ops.role == OtherOps::Role::backward) return ops;
  return OtherSetting{name_of(focus.lead()), std::move(ops.settings)};
}

}  // namespace

std::optional<Suspect> other_draw(const Scripts& scripts, const Focus& focus) {
  const Both<const Node*> draws{focus.first(Which::left), focus.first(Which::right)};
  if (draws.left == nullptr || draws.right == nullptr || !is_draw(draws.left) || !is_draw(draws.right))
    return drawn_before(focus);
  const Both<const DataOrigin*> origins{&payload_of(*draws.left).origin, &payload_of(*draws.right).origin};
  std::vector<NamedValues> settings = differing(origins.left->settings, origins.right->settings);
  if (draws.left->shape != draws.right->shape)
    settings.push_back({"shape", {to_string(draws.left->shape), to_string(draws.right->shape)}});
  if (origins.left->op == origins.right->op && settings.empty()) return other_stream(scripts, draws);
  Disagreement what = other_class(OtherOps::Role::draw, origins.left->op, origins.right->op);
  if (origins.left->op == origins.right->op) what = OtherSetting{origins.right->op, settings, OtherSetting::Role::draw};
  return place(what, Which::right, {focus.lines(Which::left), focus.lines(Which::right)}, draws.right);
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
  Suspect suspect = place(OtherStream(), side, lines, nullptr);
  suspect.finding.is_unlocated = true;
  suspect.origins.push_back({Origin::Topic::input});
  return suspect;
}

std::optional<Suspect> broadcasts(const Scripts& /*scripts*/, const Focus& focus) {
  if (!focus.broadcast) return std::nullopt;
  const auto& [side, node, operands] = *focus.broadcast;

  Both<Lines> lines{focus.lines(Which::left), focus.lines(Which::right)};
  lines[side] = site_of(*node).lines;
  return place(Broadcast{called_name(*node), operands, node->shape}, side, lines, node);
}

std::optional<Suspect> other_ops(const Scripts& scripts, const Focus& focus) {
  const Node* lead = focus.lead();
  const Which side = focus.own.right.empty() && !focus.own.left.empty() ? Which::left : Which::right;
  Suspect suspect =
      place(plain_difference(scripts, focus), side, {focus.lines(Which::left), focus.lines(Which::right)}, lead);
  suspect.finding.is_unlocated = suspect.finding.as<OtherConstant>() != nullptr;
  // A batch's inputs and labels come from one place, though they may be first seen on several lines.
  if (focus.stage == Finding::Stage::data && is_data(lead)) suspect.origins.push_back({Origin::Topic::input});
  return suspect;
}

}  // namespace lockstep::parity::script
