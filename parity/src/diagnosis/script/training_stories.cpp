#include <algorithm>
#include <cmath>

#include "compare/tolerance.hpp"
#include "diagnosis/script/stories.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

/// Smaller powers of two are more likely a batch's size than a scale against underflow.
constexpr double least_loss_scale = 127;

/// The places where a side stops a gradient on its way from a loss, by their code.
std::map<std::string_view, Nodes> stops_of(const Step& step) {
  std::map<std::string_view, Nodes> stops;
  std::vector<bool> needed(step.trace.nodes.size());
  for (const Loss& loss : step.losses) needed[loss.root.node] = true;
  // What made a parameter is no part of the forward pass.
  std::set<int> parameters;
  for (const StateTensor& tensor : step.state)
    parameters.insert(tensor.update != nullptr ? tensor.before.node : tensor.after.node);
  for (int index = step.trace.size() - 1; index >= 0; --index) {
    const Node& node = step.trace[index];
    if (needed[index] && is_stop(node) && !(in_built_in_layer(site_of(node)) && payload_of(node).is_layers_own))
      stops[code_of(node)].push_back(&node);
    for (const Value input : node.inputs)
      needed[input.node] = needed[input.node] || (needed[index] && !is_stop(node) && !parameters.contains(index));
  }
  return stops;
}

/// Drops the stops of a side whose values the other side stops too, with whatever code.
void drop_shared_stops(const Scripts& scripts, Which side, const std::map<std::string_view, Nodes>& theirs,
                       Nodes& own) {
  Both<std::vector<Value>> values;
  for (const Node* node : own) values[side].push_back(node->inputs[0]);
  for (const auto& [code, nodes] : theirs) {
    for (const Node* node : nodes) values[opposite(side)].push_back(node->inputs[0]);
  }
  for (const Which each : both_sides) scripts.sides[each]->look_at(values[each]);
  std::erase_if(own, [&](const Node* node) {
    return std::ranges::any_of(values[opposite(side)], [&](Value value) {
      return alike(scripts.sides[side]->sketch(node->inputs[0]), scripts.sides[opposite(side)]->sketch(value));
    });
  });
}

/// Those that last wrote one of the settings, and then the others that have a say in the optimizer.
Lines lines_of_optimizer(const Update& update, const std::vector<NamedValues>& settings, bool is_rate) {
  Lines lines;
  for (const NamedValues& setting : settings) {
    if (update.written.contains(setting.name)) append(lines, update.written.at(setting.name));
  }
  // A scheduler that has stepped before the first update has done so too early.
  if (is_rate && update.count == 1) append(lines, update.scheduled);
  // A schedule has had no say in the first update, unless making it has changed the rate.
  if (is_rate && (update.count > 1 || !update.scheduled.empty())) append(lines, update.schedulers);
  if (is_rate) append(lines, update.scheduled);
  for (const Lines* more : {&update.made, &update.schedulers, &update.loaded}) append(lines, *more);
  return lines;
}

/// Whether a setting is the one that both adapters give as the learning rate.
bool is_rate(const NamedValues& setting, const StateTensor& tensor) {
  const auto rate = tensor.conventions.find("learning rate");
  return rate == tensor.conventions.end() || rate->second.second.starts_with(setting.name + '=');
}

const Result* missing_gradient(const Scripts& scripts) {
  const auto missing = std::ranges::find_if(scripts.results, [](const Result& result) {
    return result.key.group == Group::grad && result.values.left.empty() != result.values.right.empty();
  });
  return missing == scripts.results.end() ? nullptr : &*missing;
}

}  // namespace

std::optional<Suspect> other_optimizer(const Scripts& scripts, const Focus& focus) {
  const Node* lead = focus.lead();
  const Site& site = site_of(*lead);
  const bool in_update = site.stage == Stage::update ||
                         (focus.user.right != nullptr && site_of(*focus.user.right).stage == Stage::update &&
                          is_data(lead) && !is_draw(lead));
  if (!in_update || scripts[Which::right].predicts() || focus.stage == Finding::Stage::first_values)
    return std::nullopt;
  const Lines& stepped = site.stage == Stage::update ? site.lines : site_of(*focus.user.right).lines;
  std::optional<Suspect> fallback;
  for (const Result& result : scripts.results) {
    const Both<const StateTensor*>& tensors = result.tensors;
    if (result.key.group != Group::param || tensors.left == nullptr || tensors.right == nullptr ||
        !tensors.left->gradient || !tensors.right->gradient)
      continue;
    const Both<const Update*> updates{tensors.left->update.get(), tensors.right->update.get()};
    if (updates.left->site->lines != stepped && updates.right->site->lines != stepped) continue;
    OtherSetting setting{updates.right->type, differing(tensors.left->settings, tensors.right->settings)};
    const bool is_one_class = updates.left->type == updates.right->type;
    const bool of_rate = is_one_class && std::ranges::any_of(setting.settings, [&](const NamedValues& each) {
                           return is_rate(each, *tensors.right);
                         });
    Both<Lines> lines;
    for (const Which side : both_sides) {
      if (of_rate && !updates[side]->loaded.empty() && updates[opposite(side)]->loaded.empty() &&
          !updates[side]->schedulers.empty())
        setting.resumed = side;
      lines[side] = updates[side]->type.empty() ? focus.lines(side)
                                                : lines_of_optimizer(*updates[side], setting.settings, of_rate);
    }
    if (!is_one_class)
      return place(other_class(OtherOps::Role::optimizer, updates.left->type, updates.right->type), Which::right, lines,
                   lead);
    if (!setting.settings.empty()) return place(setting, Which::right, lines, lead);
    const auto goes_on = [&](Which side) { return std::ranges::any_of(focus.own[side], is_data); };
    if (fallback || !(goes_on(Which::left) || goes_on(Which::right))) continue;
    const Which anew =
        goes_on(Which::left) && (!goes_on(Which::right) || updates.left->loaded.empty()) ? Which::right : Which::left;
    for (const Which side : both_sides)
      lines[side].insert(lines[side].begin(), updates[side]->loaded.begin(), updates[side]->loaded.end());
    fallback = place(OptimizerRestart{updates.right->type}, anew, lines, lead);
  }
  return missing_gradient(scripts) != nullptr ? std::nullopt : fallback;
}

/// One side trains two tensors that began as one, which the other side uses in both places.
std::optional<Suspect> shared_storage(const Scripts& scripts, const Focus& /*focus*/) {
  for (const Result& result : scripts.results) {
    if (result.key.group != Group::grad || (result.tensors.left == nullptr) == (result.tensors.right == nullptr))
      continue;
    const Which side = result.tensors.left != nullptr ? Which::left : Which::right;
    const StateTensor& own = *result.tensors[side];
    const Script& script = *scripts.sides[side];
    const auto twin = std::ranges::find_if(script.step().state, [&](const StateTensor& other) {
      return &other != &own && other.gradient && alike(script.sketch(own.before), script.sketch(other.before));
    });
    if (twin == script.step().state.end() || is_uniform(script.sketch(own.before))) continue;
    Both<Lines> lines;
    for (const StateTensor* tensor : {&own, &*twin}) {
      const std::string name = tensor->name.substr(tensor->name.rfind('/') + 1);
      if (tensor->layer != nullptr && tensor->layer->written.contains(name))
        append(lines[side], tensor->layer->written.at(name));
    }
    append(lines[side], own.layer != nullptr ? own.layer->made : Lines{script.made_at(own.name)});
    return place(Untied{{twin->name, own.name}}, side, lines, nullptr);
  }
  return std::nullopt;
}

/// One side goes backward from a multiple of the loss that both have.
std::optional<Suspect> scaled_loss(const Scripts& scripts, const Focus& focus) {
  if (scripts[Which::left].losses.size() != 1 || scripts[Which::right].losses.size() != 1) return std::nullopt;
  Both<double> starts{};
  for (const Which side : both_sides) {
    const Loss& loss = scripts[side].losses.front();
    scripts.sides[side]->look_at({loss.root, loss.seed});
    starts[side] = scripts.sides[side]->sketch(loss.root).sum * scripts.sides[side]->sketch(loss.seed).sum;
  }
  const Which side = std::abs(starts.left) > std::abs(starts.right) ? Which::left : Which::right;
  const double factor = starts[side] / starts[opposite(side)];
  const double power = std::exp2(std::round(std::log2(factor)));
  const Step& step = scripts[side];
  const auto trained =
      std::ranges::find_if(step.state, [](const StateTensor& each) { return each.gradient.has_value(); });
  if (!std::isfinite(factor) || factor < least_loss_scale || std::abs(factor - power) > Tolerance::alike * power ||
      trained == step.state.end())
    return std::nullopt;
  // What the script does to a gradient between the backward pass and the update, the latest first.
  std::vector<const Site*> users;
  for (const Node* node = &step.trace[trained->gradient->node]; !is_automatic(node) && !node->inputs.empty();
       node = &step.trace[node->inputs[0].node]) {
    if (users.empty() || users.back()->lines != site_of(*node).lines) users.push_back(&site_of(*node));
  }
  const Lines& scaling = site_of(step.trace[step.losses.front().root.node]).lines;
  const Lines& lead = site_of(*focus.lead()).lines;
  if (lead != scaling && std::ranges::count(users, lead, &Site::lines) == 0) return std::nullopt;
  ScaledLoss scaled{power};
  Both<Lines> lines;
  if (users.size() > 1) std::tie(scaled.user, lines[side]) = std::pair(users.back()->function, users.back()->lines);
  append(lines[side], scaling);
  return place(scaled, side, lines, nullptr);
}

std::optional<Suspect> missing_update(const Scripts& scripts, const Focus& focus) {
  const Result* missing = missing_gradient(scripts);
  if (missing == nullptr) return std::nullopt;
  const Which idle = missing->values.left.empty() ? Which::left : Which::right;
  const StateTensor* tensor = missing->tensors[idle];
  if (std::optional<Suspect> stop = tensor != nullptr && tensor->frozen ? std::nullopt : gradient_stops(scripts, focus))
    return stop;
  if (std::optional<Suspect> resized = tensor != nullptr ? std::nullopt : other_size(scripts, focus)) return resized;
  Both<Lines> lines;
  for (const Which side : both_sides) {
    const StateTensor* own = missing->tensors[side];
    if (tensor != nullptr && tensor->frozen && own != nullptr && own->layer != nullptr)
      append(lines[side], own->layer->frozen);
    // A parameter that no optimizer was given is the doing of the line that made the optimizer.
    if (tensor != nullptr && tensor->update == nullptr && !tensor->frozen)
      append(lines[side], (own != nullptr && own->update ? own->update : scripts[side].updates.front())->made);
    if (own != nullptr && own->layer != nullptr) append(lines[side], own->layer->made);
    append(lines[side], focus.lines(side));
  }
  using Idle = NotTrained::Reason;
  const Idle why = tensor == nullptr ? Idle::absent
                   : tensor->frozen  ? Idle::frozen
                   : tensor->update  ? Idle::no_gradient
                                     : Idle::no_optimizer;
  Suspect suspect = place(NotTrained{missing->key.path, why}, idle, lines, nullptr);
  suspect.finding.site = layer_of(missing->key);
  return suspect;
}

std::optional<Suspect> redone_in_backward(const Scripts& /*scripts*/, const Focus& focus) {
  for (const Which side : {Which::right, Which::left}) {
    const auto again =
        std::ranges::find_if(focus.own[side], [](const Node* node) { return site_of(*node).recomputed; });
    if (again == focus.own[side].end() || !std::ranges::all_of(focus.own[opposite(side)], is_draw)) continue;
    Both<Lines> lines;
    lines[side] = site_of(**again).lines;
    return place(FurtherCall{site_of(**again).layer->type, true, std::ranges::any_of(focus.own[side], is_draw)}, side,
                 lines, *again);
  }
  return std::nullopt;
}

std::optional<Suspect> gradient_piles_up(const Scripts& scripts, const Focus& focus) {
  const auto clearings = [&](Which side) {
    return std::ranges::count(scripts[side].events, Event::Kind::clearing, &Event::kind);
  };
  const auto is_old = [](const Node* node) { return is_from_earlier_turn(*node); };
  for (const Which side : {Which::right, Which::left}) {
    const auto adds = std::ranges::find_if(focus.own[side], is_accumulation);
    if (adds != focus.own[side].end() &&
        (std::ranges::any_of(focus.own[side], is_old) || clearings(side) < clearings(opposite(side))))
      return piled_gradient(scripts, side, **adds);
  }
  return std::nullopt;
}

/// Autograd does the same for the same forward pass, so where only its ops differ, one side has stopped a gradient.
std::optional<Suspect> gradient_stops(const Scripts& scripts, const Focus& /*focus*/) {
  Both<std::map<std::string_view, Nodes>> stops{stops_of(scripts[Which::left]), stops_of(scripts[Which::right])};
  const auto count_of = [&](Which side) {
    std::size_t count = 0;
    for (const auto& [code, nodes] : stops[side]) count += nodes.size();
    return count;
  };
  const Which first = count_of(Which::left) > count_of(Which::right) ? Which::left : Which::right;
  for (const Which side : {first, opposite(first)}) {
    const Step& other = scripts[opposite(side)];
    // A compiled graph does not show where its gradients stop, so there only a line that it lacks says anything.
    const bool hidden = std::ranges::count(other.events, Event::Kind::compiled, &Event::kind) > 0;
    Nodes further;
    for (const auto& [code, nodes] : stops[side]) {
      const auto runs_line = [&, first = nodes[0]](const Node& node) {
        return site_of(node).text == site_of(*first).text;
      };
      if (nodes.size() > stops[opposite(side)][code].size() &&
          !(hidden && std::ranges::any_of(other.trace.nodes, runs_line)))
        further.push_back(nodes[0]);
    }
    if (further.size() > 1) drop_shared_stops(scripts, side, stops[opposite(side)], further);
    if (further.empty()) continue;
    const AttributeValue* how = further[0]->op->find("how");
    Both<Lines> lines;
    for (const Node* node : further) append(lines[side], site_of(*node).lines);
    Suspect suspect = place(GradientStop{how != nullptr ? detail::attribute_text(*how) : ""}, side, lines, further[0]);
    suspect.finding.stretch[side] = lines_of(further);
    suspect.finding.is_unlocated = suspect.finding.stretch[side].size() > 1 && count_of(opposite(side)) > 0;
    return suspect;
  }
  return std::nullopt;
}

}  // namespace lockstep::parity::script
