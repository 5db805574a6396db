#include "sides/script/describe.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using Nodes = std::vector<const Node*>;
using Origins = DataOrigin::Kind;

void append(Lines& lines, const Lines& more) {
  for (const Source& line : more) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
}

bool is_draw(const Node* node) { return payload_of(*node).origin.kind == Origins::draw; }
bool is_data(const Node* node) { return node->kind == Node::Kind::data; }
bool is_automatic(const Node* node) {
  const Site& site = site_of(*node);
  return (site.stage == Stage::backward || site.stage == Stage::accumulate) && !site.custom;
}
bool is_accumulation(const Node* node) { return site_of(*node).stage == Stage::accumulate; }
bool in_built_in_layer(const Site& site) {
  return site.layer != nullptr && site.layer->built_in && !site.custom && (site.library || site.compiled);
}

const Node* first_of(const Focus& focus, Which side) {
  return focus.own[side].empty() ? nullptr : focus.own[side].front();
}
/// The node that stands for the whole difference.
const Node* lead_of(const Focus& focus) {
  for (const Node* node : {first_of(focus, Which::right), first_of(focus, Which::left), focus.user.right}) {
    if (node != nullptr) return node;
  }
  return focus.user.left;
}

/// What the user called: a layer, a library's function, or the op itself.
std::string called_name(const Node& node) {
  const Payload& payload = payload_of(node);
  if (node.kind == Node::Kind::read) return node.variable->key.path;
  if (is_data(&node) && !payload.origin.text.empty()) return payload.origin.text;
  if (is_data(&node)) return is_draw(&node) ? payload.origin.op : detail::text("data ", node.shape);
  const bool named =
      !payload.site->function.empty() && payload.site->code.empty() && payload.site->stage != Stage::update;
  return std::string(named || !node.op ? payload.site->function : node.op->name);
}

std::vector<std::string> called_names(const Nodes& nodes, bool as_ops = false) {
  std::vector<std::string> names;
  for (const Node* node : nodes) {
    std::string name = as_ops && node->op ? std::string(node->op->name) : called_name(*node);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names;
}

std::vector<HostSetting> differing(const Settings& left, const Settings& right) {
  std::vector<HostSetting> found;
  for (const auto& [name, value] : left) {
    const auto other = right.find(name);
    if (other != right.end() && other->second != value && other->second != value + ".0" &&
        value != other->second + ".0")
      found.push_back({name, {value, other->second}});
  }
  return found;
}

std::vector<std::string> names_of(const std::vector<HostSetting>& settings) {
  std::vector<std::string> names;
  names.reserve(settings.size());
  for (const HostSetting& setting : settings) names.push_back(setting.name);
  return names;
}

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

/// A stop that a layer makes itself, as batch norm does, rather than one that it merely runs behind.
bool is_the_librarys(const Node& stop) {
  const AttributeValue* how = stop.op->find("how");
  return how != nullptr &&
         (*how == AttributeValue(std::string("stop_gradient")) || *how == AttributeValue(std::string("not trainable")));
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

/// The lines of a side's part: those of its own ops, or without any those around the gap.
Lines lines_of(const Focus& focus, Which side) {
  Lines lines;
  Nodes nodes = focus.own[side];
  if (nodes.empty()) nodes = {focus.user[side], focus.operand[side]};
  std::erase(nodes, nullptr);
  for (const Node* node : nodes) {
    const Site& site = site_of(*node);
    const bool is_setting = in_built_in_layer(site) && !focus.own[side].empty();
    if (is_setting && !site.layer->made.empty()) append(lines, {site.layer->made.front()});
    if (!site.lines.empty()) append(lines, {site.lines.front()});
  }
  for (const Node* node : focus.terms[side]) {
    if (!site_of(*node).lines.empty()) append(lines, {site_of(*node).lines.front()});
  }
  for (const Node* node : nodes) {
    if (in_built_in_layer(site_of(*node))) append(lines, site_of(*node).layer->made);
    append(lines, site_of(*node).lines);
  }
  return lines;
}

Leads leads_of(const Focus& focus) { return {{lines_of(focus, Which::left), lines_of(focus, Which::right)}}; }

}  // namespace

Describer::Describer(const Both<const Script*>& scripts, const std::vector<Result>& results)
    : scripts_(scripts), results_(results), lines_(scripts.left->outline(), scripts.right->outline()) {}

Suspect Describer::place(ScriptDifference difference, const Leads& leads, const Node* node) const {
  const Blame blame = lines_.blame(leads, difference.side);
  // One line can make many layers, and then their settings are told apart by name.
  const std::string setting = blame.is_changed || difference.settings.empty() ? "" : difference.settings.front().name;
  Finding finding{.sources = blame.sources, .first_source = blame.first};
  if (node != nullptr) {
    const Site& site = site_of(*node);
    finding.site = site.layer != nullptr && site.stage != Stage::update ? site.layer->path : "";
    finding.library_source = site.library;
  }
  finding.what = std::move(difference);
  return {std::move(finding), {{Origin::Topic::ops, {lines_.on_right(blame.first), {}}, setting}}};
}

Described Describer::describe(const Alignment& alignment, const Both<NodeValues>& values, const Edit& edit) const {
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
  } else if (edit.right != none && lead_of(focus)->shape.count() > 1 &&
             site_of(*lead_of(focus)).stage == Stage::forward && site_of(*lead_of(focus)).layer == nullptr &&
             alignment.right.signatures[operands.right == none ? edit.right : operands.right].sources == 0) {
    focus.stage = ScriptDifference::Stage::data;
  }
  return describe(focus);
}

Described Describer::describe(const Focus& focus) const {
  const auto all_own = [&](bool (*test)(const Node*)) {
    const auto counts = [&](const Node* node) { return is_data(node) || test(node); };
    return test(lead_of(focus)) ||
           (std::ranges::all_of(focus.own.left, counts) && std::ranges::all_of(focus.own.right, counts) &&
            test(focus.user.right != nullptr ? focus.user.right : focus.user.left));
  };
  Described described{.in_backward = is_automatic(focus.user.right != nullptr ? focus.user.right : focus.user.left)};
  std::optional<Suspect> suspect;
  // What uses a gradient that has piled up may be the script's own code, such as its clipping.
  const auto piles_up = [&](Which side) { return std::ranges::any_of(focus.own[side], is_accumulation); };
  if (all_own(is_automatic) || piles_up(Which::left) != piles_up(Which::right)) {
    suspect = as_gradient_flow(focus);
    described.may_follow = !suspect;
  }
  if (!suspect) suspect = as_optimizer(focus);
  if (!suspect && (described.may_follow || site_of(*lead_of(focus)).stage == Stage::update ||
                   focus.user.left == nullptr || focus.user.right == nullptr)) {
    suspect = as_missing_update(focus);
    if (const std::optional<Suspect> stop = suspect ? as_stop() : std::nullopt) suspect = stop;
    if (!suspect) suspect = as_other_size();
    described.may_follow = described.may_follow || suspect.has_value();
  }
  if (!suspect) suspect = as_phase(focus);
  if (!suspect) suspect = as_further_call(focus);
  if (!suspect) suspect = as_layer_setting(focus);
  if (!suspect) suspect = as_draw(focus);
  if (!suspect && described.in_backward && !described.may_follow && !site_of(*lead_of(focus)).custom) {
    suspect = as_stop();
    described.may_follow = suspect.has_value();
  }
  // A library's optimizer with equal settings computes with other numbers if it has lost count along with its state.
  const Site& site = site_of(*lead_of(focus));
  described.may_follow = described.may_follow || (!suspect && site.stage == Stage::update && site.library);
  // Neither side does anything of its own here, and each has another gradient to give.
  if (!suspect && focus.own.left.empty() && focus.own.right.empty() && focus.operand.right != nullptr &&
      is_automatic(focus.operand.right))
    described.may_follow = true;
  described.suspect = suspect ? std::move(*suspect) : as_ops(focus);
  if (const auto setting = suspect ? std::nullopt : as_setting_at(described.suspect.finding.first_source))
    described.suspect.finding = setting->finding;
  const std::optional<Suspect> shifted = as_shifted_draws(described.suspect, focus);
  if (shifted) described.suspect = *shifted;
  auto& difference = std::get<ScriptDifference>(described.suspect.finding.what);
  if (!shifted) difference.stage = focus.stage;
  const auto compiled = [&](Which side) { return focus.user[side] != nullptr && site_of(*focus.user[side]).compiled; };
  if (compiled(Which::left) != compiled(Which::right) && !is_edited(described.suspect.finding.sources))
    difference.compiled = compiled(Which::left) ? Which::left : Which::right;
  return described;
}

bool Describer::is_edited(const Both<Source>& sources) const {
  return lines_.is_changed(Which::left, sources.left) && lines_.is_changed(Which::right, sources.right);
}

/// A layer that runs no op on one side, as dropout in eval, is found there by its path.
Both<const Layer*> Describer::layers_of(const Focus& focus) const {
  Both<const Layer*> layers{};
  for (const Which side : both_sides) {
    if (const Node* node = first_of(focus, side)) layers[side] = site_of(*node).layer.get();
  }
  const auto inner_path = [](const Layer& layer) {
    return std::string_view(layer.path).substr(std::min(layer.path.find('/'), layer.path.size()));
  };
  for (const Which side : both_sides) {
    const Layer* other = layers[opposite(side)];
    if (!focus.own[side].empty() || other == nullptr) continue;
    for (const auto& layer : scripts_[side]->step().layers) {
      const bool fits = layer->type == other->type && inner_path(*layer) == inner_path(*other);
      if (fits && (layers[side] == nullptr || layer->path == other->path)) layers[side] = layer.get();
    }
  }
  return layers;
}

/// One side runs a layer once more while it is training, and only the layer's statistics keep a trace of that.
std::optional<Suspect> Describer::as_further_call(const Focus& focus) const {
  if (scripts_.left->step().losses.size() != scripts_.right->step().losses.size()) return std::nullopt;
  for (const Which side : both_sides) {
    for (const Node* node : {focus.operand[side], focus.user[side]}) {
      if (node == nullptr || !node->op || site_of(*node).training != true) continue;
      const Site& site = site_of(*node);
      const auto is_statistic = [&](const StateTensor& tensor) {
        return !tensor.is_parameter && tensor.changed && tensor.layer == site.layer;
      };
      if (site.layer == nullptr || std::ranges::none_of(scripts_[side]->step().state, is_statistic)) continue;
      Both<int> calls{};
      Leads leads{.words = {"eval", "train"}};
      if (!site.lines.empty()) leads.lines[side] = {site.lines.back()};
      for (const Which each : both_sides) {
        for (const Node& other : scripts_[each]->step().trace.nodes) {
          const Site& there = site_of(other);
          if (!other.op || other.op->name != node->op->name || there.stage != Stage::forward ||
              there.training != true || there.layer == nullptr || there.layer->path != site.layer->path)
            continue;
          ++calls[each];
          // A count of calls is off only at the last one, whichever is the further one.
          if (each == side && !there.lines.empty()) append(leads.lines[side], {there.lines.back()});
        }
      }
      if (calls[opposite(side)] == 0 || calls[side] <= calls[opposite(side)]) continue;
      return place({.kind = Kind::further_call, .owner = site.layer->type, .side = side}, leads, node);
    }
  }
  return std::nullopt;
}

std::optional<Suspect> Describer::as_phase(const Focus& focus) const {
  const Both<const Layer*> layers = layers_of(focus);
  if (layers.left == nullptr || layers.right == nullptr || layers.left->type != layers.right->type) return std::nullopt;
  Both<std::optional<bool>> training;
  Leads leads;
  for (const Which side : both_sides) {
    const Node* node = first_of(focus, side);
    const Site* site = node != nullptr ? &site_of(*node) : nullptr;
    if (site != nullptr && !in_built_in_layer(*site) && !site->lines.empty() && lines_.is_changed(side, site->lines[0]))
      return std::nullopt;
    // A layer's first values were made before it had a phase.
    if (site == nullptr || !site->training) {
      const Site* user = focus.user[side] != nullptr && focus.user[side]->op ? &site_of(*focus.user[side]) : nullptr;
      site = user != nullptr && user->layer.get() == layers[side] && user->training ? user : nullptr;
    }
    training[side] = site != nullptr ? site->training : layers[side]->training;
    leads.lines[side] = site != nullptr ? site->phase_lines : layers[side]->phase_lines;
  }
  if (!training.left || !training.right || training.left == training.right) return std::nullopt;
  Suspect suspect =
      place({.kind = Kind::phase, .owner = layers.right->type, .side = *training.left ? Which::right : Which::left},
            leads, lead_of(focus));
  // The call that is at fault is there on one side, even where what differs is the lack of another.
  const Source in_eval = suspect.finding.sources[*training.left ? Which::right : Which::left];
  const Both<Source>& sources = suspect.finding.sources;
  if (in_eval) suspect.finding.first_source = is_edited(sources) ? sources.right : in_eval;
  const std::string& path = layers.right->path;
  suspect.origins.push_back({Origin::Topic::phase, {}, path.substr(0, path.find('/'))});
  return suspect;
}

std::optional<Suspect> Describer::as_layer_setting(const Focus& focus) const {
  const Both<const Layer*> layers = layers_of(focus);
  const Node* lead = lead_of(focus);
  if (layers.left == nullptr || layers.right == nullptr || !in_built_in_layer(site_of(*lead))) return std::nullopt;
  ScriptDifference difference{Kind::settings, layers.right->type,
                              differing(layers.left->settings, layers.right->settings)};
  if (layers.left->type != layers.right->type) {
    if (!layers.left->built_in || !layers.right->built_in) return std::nullopt;
    difference = {.kind = Kind::layer_class, .names = {{layers.left->type}, {layers.right->type}}};
  } else if (difference.settings.empty()) {
    return std::nullopt;
  }
  Leads leads{{layers.left->made, layers.right->made}};
  // Its neighbours in a list of layers have settings of the same names.
  if (leads.lines.left.empty() || leads.lines.right.empty() || !is_edited({leads.lines.left[0], leads.lines.right[0]}))
    leads.words = names_of(difference.settings);
  return place(difference, leads, lead);
}

std::optional<Suspect> Describer::as_setting_at(const Source& line) const {
  for (const auto& theirs : scripts_.right->step().layers) {
    if (theirs->made.empty() || theirs->made.front() != lines_.on_right(line) || !theirs->built_in) continue;
    for (const auto& ours : scripts_.left->step().layers) {
      if (ours->path != theirs->path || ours->type != theirs->type) continue;
      const ScriptDifference difference{Kind::settings, theirs->type, differing(ours->settings, theirs->settings)};
      if (!difference.settings.empty()) return place(difference, {{ours->made, theirs->made}}, nullptr);
    }
  }
  return std::nullopt;
}

std::optional<Suspect> Describer::as_other_size() const {
  for (const auto& [key, values, tensors] : results_) {
    if (key.group != Group::param || (tensors.left == nullptr && tensors.right == nullptr)) continue;
    const Layer* layer = (tensors.right != nullptr ? tensors.right : tensors.left)->layer.get();
    if (layer != nullptr && !layer->made.empty() &&
        (tensors.left == nullptr || tensors.right == nullptr ||
         scripts_.left->sketch(tensors.left->after).shape != scripts_.right->sketch(tensors.right->after).shape))
      return as_setting_at(layer->made.front());
  }
  return std::nullopt;
}

std::optional<Suspect> Describer::as_shifted_draws(const Suspect& suspect, const Focus& focus) const {
  const Kind kind = std::get<ScriptDifference>(suspect.finding.what).kind;
  const bool in_unchanged_data = (focus.stage == ScriptDifference::Stage::data || kind == Kind::operand) &&
                                 !lines_.is_changed(Which::right, suspect.finding.first_source);
  return kind == Kind::draw_order || in_unchanged_data ? as_other_size() : std::nullopt;
}

std::optional<Suspect> Describer::as_optimizer(const Focus& focus) const {
  const Node* lead = lead_of(focus);
  const Site& site = site_of(*lead);
  const bool in_update = site.stage == Stage::update ||
                         (focus.user.right != nullptr && site_of(*focus.user.right).stage == Stage::update &&
                          is_data(lead) && !is_draw(lead));
  if (!in_update || focus.stage == ScriptDifference::Stage::first_values) return std::nullopt;
  const Lines& stepped = site.stage == Stage::update ? site.lines : site_of(*focus.user.right).lines;
  std::optional<Suspect> fallback;
  for (const auto& [key, values, tensors] : results_) {
    if (key.group != Group::param || tensors.left == nullptr || tensors.right == nullptr || !tensors.left->gradient ||
        !tensors.right->gradient)
      continue;
    const Both<const Update*> updates{tensors.left->update.get(), tensors.right->update.get()};
    if (updates.left->site->lines != stepped && updates.right->site->lines != stepped) continue;
    ScriptDifference difference{Kind::settings, updates.right->type,
                                differing(tensors.left->settings, tensors.right->settings)};
    if (updates.left->type != updates.right->type) {
      difference.kind = Kind::optimizer_class;
      difference.names = {{updates.left->type}, {updates.right->type}};
    }
    Leads leads{.words = names_of(difference.settings)};
    for (const Which side : both_sides) {
      // A schedule has had no say in the first update, unless making it has changed the rate.
      const bool scheduled =
          difference.kind == Kind::settings &&
          std::ranges::count(leads.words, "lr") + std::ranges::count(leads.words, "learning_rate") > 0;
      if (scheduled && !updates[side]->loaded.empty() && updates[opposite(side)]->loaded.empty() &&
          !updates[side]->schedulers.empty())
        difference.resumed = side;
      if (scheduled && updates[opposite(side)]->scheduled.empty()) append(leads.lines[side], updates[side]->scheduled);
      if (scheduled && updates[side]->count > 1) append(leads.lines[side], updates[side]->schedulers);
      append(leads.lines[side], updates[side]->made);
      if (scheduled) append(leads.lines[side], updates[side]->schedulers);
      if (scheduled) append(leads.lines[side], updates[side]->scheduled);
      append(leads.lines[side], updates[side]->loaded);
      if (scheduled && updates[side]->schedulers.empty()) append(leads.lines[side], updates[side]->site->lines);
      if (updates[side]->type.empty()) append(leads.lines[side], lines_of(focus, side));
    }
    const auto goes_on = [&](Which side) { return std::ranges::any_of(focus.own[side], is_data); };
    if (difference.kind == Kind::optimizer_class || !difference.settings.empty()) return place(difference, leads, lead);
    if (fallback || !(goes_on(Which::left) || goes_on(Which::right))) continue;
    difference.kind = Kind::optimizer_state;
    difference.side =
        goes_on(Which::left) && (!goes_on(Which::right) || updates.left->loaded.empty()) ? Which::right : Which::left;
    leads.words = {"load_state_dict"};
    leads.follows_names = false;
    for (const Which side : both_sides)
      leads.lines[side].insert(leads.lines[side].begin(), updates[side]->loaded.begin(), updates[side]->loaded.end());
    fallback = place(difference, leads, lead);
  }
  return as_missing_update(focus) ? std::nullopt : fallback;
}

std::optional<Suspect> Describer::as_missing_update(const Focus& focus) const {
  const auto missing = std::ranges::find_if(results_, [](const Result& result) {
    return result.key.group == Group::grad && result.values.left.empty() != result.values.right.empty();
  });
  if (missing == results_.end()) return std::nullopt;
  const Which idle = missing->values.left.empty() ? Which::left : Which::right;
  const StateTensor* tensor = missing->tensors[idle];
  Leads leads{.words = {"requires_grad", "trainable"}};
  for (const Which side : both_sides) {
    const StateTensor* own = missing->tensors[side];
    const auto& updates = scripts_[side]->step().updates;
    if (tensor != nullptr && tensor->frozen && own != nullptr && own->layer != nullptr)
      append(leads.lines[side], own->layer->frozen);
    // A parameter that no optimizer was given is the doing of the line that made the optimizer.
    if (tensor != nullptr && tensor->update == nullptr && !tensor->frozen)
      append(leads.lines[side], (own != nullptr && own->update ? own->update : updates.front())->made);
    if (own != nullptr && own->layer != nullptr) append(leads.lines[side], own->layer->made);
    append(leads.lines[side], lines_of(focus, side));
  }
  Suspect suspect = place({.kind = Kind::not_updated, .owner = missing->key.path, .side = idle}, leads, nullptr);
  suspect.finding.site = layer_of(missing->key);
  return suspect;
}

std::optional<Suspect> Describer::as_draw(const Focus& focus) const {
  const Both<const Node*> draws{first_of(focus, Which::left), first_of(focus, Which::right)};
  if (draws.left == nullptr || draws.right == nullptr || !is_draw(draws.left) || !is_draw(draws.right))
    return std::nullopt;
  const Both<const DataOrigin*> origins{&payload_of(*draws.left).origin, &payload_of(*draws.right).origin};
  ScriptDifference difference{Kind::distribution,
                              origins.right->op,
                              differing(origins.left->settings, origins.right->settings),
                              {{origins.left->op}, {origins.right->op}}};
  if (draws.left->shape != draws.right->shape)
    difference.settings.push_back({"shape", {to_string(draws.left->shape), to_string(draws.right->shape)}});
  if (origins.left->op == origins.right->op && difference.settings.empty()) return as_stream(draws);
  Leads leads = leads_of(focus);
  leads.words = names_of(difference.settings);
  return place(difference, leads, draws.right);
}

/// The same draw gives other numbers: the generator was seeded otherwise, or has been drawn from more often.
Suspect Describer::as_stream(const Both<const Node*>& draws) const {
  const Both<std::string> seeds{payload_of(*draws.left).origin.seed, payload_of(*draws.right).origin.seed};
  Both<std::vector<const Event*>> earlier;
  Leads leads{.words = {"seed", "_seed", "seed_", "set_rng_state", "set_state"}};
  for (const Which side : both_sides) {
    for (const Event& event : scripts_[side]->step().events) {
      if (event.seed != seeds[side]) continue;
      if (event.kind == Event::Kind::seed) leads.lines[side] = event.site->lines;
      if (event.kind == Event::Kind::draw) earlier[side].push_back(&event);
    }
  }
  ScriptDifference difference{.kind = Kind::seed, .names = {{seeds.left}, {seeds.right}}};
  if (seeds.left == seeds.right) {
    const auto [ours, theirs] = std::ranges::mismatch(earlier.left, earlier.right, {}, &Event::count, &Event::count);
    difference = {.kind = Kind::draw_order,
                  .side = earlier.left.size() > earlier.right.size() ? Which::left : Which::right};
    leads.lines = {ours == earlier.left.end() ? Lines() : (*ours)->site->lines,
                   theirs == earlier.right.end() ? Lines() : (*theirs)->site->lines};
    // A further draw of the same size as its neighbours shows only in the text.
    for (const Which side : both_sides) {
      for (const Event* event : earlier[side]) {
        if (!event->site->lines.empty() && lines_.is_changed(side, event->site->lines[0]))
          append(leads.lines[side], {event->site->lines[0]});
      }
    }
  }
  for (const Which side : both_sides) {
    if (leads.lines[side].empty()) leads.lines[side] = site_of(*draws[side]).lines;
  }
  Suspect suspect = place(difference, leads, nullptr);
  suspect.origins.push_back({Origin::Topic::order, {}, seeds.right});
  return suspect;
}

std::optional<std::pair<Which, const Node*>> Describer::own_stop() const {
  Both<std::map<std::string_view, Nodes>> stops;
  for (const Which side : both_sides) {
    const Step& step = scripts_[side]->step();
    std::vector<bool> needed(step.trace.nodes.size());
    for (const Loss& loss : step.losses) needed[loss.root.node] = true;
    // What made a parameter is no part of the forward pass.
    std::set<int> parameters;
    for (const StateTensor& tensor : step.state)
      parameters.insert(tensor.update != nullptr ? tensor.before.node : tensor.after.node);
    for (int index = step.trace.size() - 1; index >= 0; --index) {
      const Node& node = step.trace[index];
      if (needed[index] && is_stop(node) && !(in_built_in_layer(site_of(node)) && is_the_librarys(node)))
        stops[side][code_of(node, scripts_[side]->outline())].push_back(&node);
      for (const Value input : node.inputs)
        needed[input.node] = needed[input.node] || (needed[index] && !is_stop(node) && !parameters.contains(index));
    }
  }
  std::optional<std::pair<Which, const Node*>> found;
  int best = 0;
  for (const Which side : {Which::right, Which::left}) {
    const auto& others = scripts_[opposite(side)]->step().events;
    // A compiled graph does not show where its gradients stop.
    const bool hidden = std::ranges::count(others, Event::Kind::compiled, &Event::kind) > 0;
    for (const auto& [code, nodes] : stops[side]) {
      if (nodes.size() <= stops[opposite(side)][code].size()) continue;
      const bool changed = std::ranges::any_of(site_of(*nodes[0]).lines,
                                               [&](const Source& line) { return lines_.is_changed(side, line); });
      const int score = (changed ? 2 : 0) + (hidden ? 0 : 1);
      if (score > best) found = {side, nodes.front()};
      best = std::max(best, score);
    }
  }
  return found;
}

/// Autograd does the same for the same forward pass, so its ops differ for a reason that is none of theirs.
std::optional<Suspect> Describer::as_gradient_flow(const Focus& focus) const {
  for (const Which side : {Which::right, Which::left}) {
    const auto has = [&](const auto& test) { return std::ranges::find_if(focus.own[side], test); };
    const auto none_has = focus.own[side].end();
    if (const auto again = has([](const Node* node) { return site_of(*node).recomputed; });
        again != none_has && std::ranges::all_of(focus.own[opposite(side)], is_draw)) {
      const Site& site = site_of(**again);
      Leads leads{.words = {"checkpoint"}};
      leads.lines[side] = site.lines;
      const Kind kind = has(is_draw) != none_has ? Kind::redrawn : Kind::recomputed;
      return place({.kind = kind, .owner = site.layer->type, .side = side}, leads, *again);
    }
    const auto adds = has(is_accumulation);
    const auto is_old = [](const Node* node) {
      return is_data(node) && payload_of(*node).origin.kind == Origins::earlier;
    };
    Leads leads{.words = {"zero_grad", "grad"}};
    Both<int> clearings{};
    for (const Which each : both_sides) {
      for (const Event& event : scripts_[each]->step().events) {
        if (event.kind != Event::Kind::zero_grad) continue;
        append(leads.lines[each], event.site->lines);
        ++clearings[each];
      }
    }
    if (adds != none_has && (has(is_old) != none_has || clearings[side] < clearings[opposite(side)])) {
      append(leads.lines[side], site_of(**adds).lines);
      return place({.kind = Kind::gradient_kept, .side = side}, leads, nullptr);
    }
  }
  const std::optional<Suspect> resized = as_other_size();
  return resized ? resized : as_stop();
}

std::optional<Suspect> Describer::as_stop() const {
  const auto stop = own_stop();
  if (!stop) return std::nullopt;
  const auto& [side, node] = *stop;
  const AttributeValue* how = node->op->find("how");
  Leads leads{.words = {how != nullptr ? detail::attribute_text(*how) : "stop_gradient"}};
  leads.lines[side] = site_of(*node).lines;
  return place({.kind = Kind::gradient_stop, .owner = leads.words.front(), .side = side}, leads, node);
}

Suspect Describer::as_ops(const Focus& focus) const {
  const Both<const Node*> first{first_of(focus, Which::left), first_of(focus, Which::right)};
  const Node* lead = lead_of(focus);
  Leads leads = leads_of(focus);
  ScriptDifference difference{.kind = Kind::ops, .owner = called_name(*lead), .factor = focus.factor};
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
    difference.kind = Kind::operand;
    for (const Which side : both_sides) {
      if (focus.operand[side] != nullptr) difference.names[side] = {called_name(*focus.operand[side])};
    }
  } else if (first.left != nullptr && first.right != nullptr && is_data(first.left) && is_data(first.right)) {
    difference.kind = Kind::data;
    difference.names = {{called_name(*first.left)}, {called_name(*first.right)}};
  } else if (site_of(*lead).custom || is_automatic(lead)) {
    difference.kind = Kind::gradient_rule;
  } else if (first.left != nullptr && first.right != nullptr && first.left->op && first.right->op &&
             first.left->op->name == first.right->op->name) {
    for (const std::string_view name : differing_attributes(*first.left->op, *first.right->op)) {
      difference.kind = Kind::settings;
      difference.settings.push_back({std::string(name),
                                     {detail::attribute_text(*first.left->op->find(name)),
                                      detail::attribute_text(*first.right->op->find(name))}});
    }
    leads.words = names_of(difference.settings);
  }
  if (first.right == nullptr && first.left != nullptr) difference.side = Which::left;
  // A line that has moved is shown in both its places.
  if (const Which side = difference.side; first[opposite(side)] == nullptr && !leads.lines[side].empty()) {
    if (const Source twin = lines_.twin_of(side, leads.lines[side].front()))
      leads.lines[opposite(side)].insert(leads.lines[opposite(side)].begin(), twin);
  }
  leads.in_unseen_code = is_data(lead) || focus.stage == ScriptDifference::Stage::data;
  Suspect suspect = place(difference, leads, lead);
  // A batch's inputs and labels come from one place, though they may be first seen on several lines.
  if (focus.stage == ScriptDifference::Stage::data && is_data(lead)) suspect.origins.push_back({Origin::Topic::input});
  return suspect;
}

}  // namespace lockstep::parity::script
