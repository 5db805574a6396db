#include <algorithm>

#include "diagnosis/script/stories.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

/// A layer that runs no op on one side, as dropout in eval, is found there by its path.
Both<const Layer*> layers_of(const Scripts& scripts, const Focus& focus) {
  Both<const Layer*> layers{};
  for (const Which side : both_sides) {
    if (const Node* node = focus.first(side)) layers[side] = site_of(*node).layer.get();
  }
  const auto inner_path = [](const Layer& layer) {
    return std::string_view(layer.path).substr(std::min(layer.path.find('/'), layer.path.size()));
  };
  for (const Which side : both_sides) {
    const Layer* other = layers[opposite(side)];
    if (other == nullptr) continue;
    // A dropout that is drawn whole hides all before it, so the other side's part then begins with its batch.
    const bool is_hidden = !focus.own[side].empty() && is_data(focus.first(side)) &&
                           !in_built_in_layer(site_of(*focus.first(side))) && is_draw(focus.first(opposite(side))) &&
                           in_built_in_layer(site_of(*focus.first(opposite(side))));
    if (!focus.own[side].empty() && !is_hidden) continue;
    if (is_hidden) layers[side] = nullptr;
    for (const auto& layer : scripts[side].layers) {
      const bool fits = layer->type == other->type && inner_path(*layer) == inner_path(*other);
      if (fits && (layers[side] == nullptr || layer->path == other->path)) layers[side] = layer.get();
    }
  }
  return layers;
}

/// Those that last wrote one of the settings, and then those that made the layer.
Lines lines_of_settings(const Layer& layer, const std::vector<NamedValues>& settings) {
  Lines lines;
  for (const NamedValues& setting : settings) {
    if (layer.written.contains(setting.name)) append(lines, layer.written.at(setting.name));
  }
  append(lines, layer.made);
  return lines;
}

Suspect at_layers(Disagreement what, const std::vector<NamedValues>& settings, const Both<const Layer*>& layers,
                  const Node* node) {
  const Both<Lines> lines{lines_of_settings(*layers.left, settings), lines_of_settings(*layers.right, settings)};
  const auto is_rewritten = [&](Which side) { return innermost(lines[side]) != innermost(layers[side]->made); };
  return place(std::move(what), is_rewritten(Which::left) && !is_rewritten(Which::right) ? Which::left : Which::right,
               lines, node);
}

std::optional<Suspect> other_settings(const Both<const Layer*>& layers, const Node* node) {
  const std::vector<NamedValues> settings = differing(layers.left->settings, layers.right->settings);
  if (settings.empty()) return std::nullopt;
  return at_layers(OtherSetting{layers.right->type, settings}, settings, layers, node);
}

/// Layers with other names are counterparts if they have a weight with the same first values.
std::optional<Suspect> other_parameters(const Scripts& scripts) {
  Both<std::map<const Layer*, int>> counts;
  for (const Which side : both_sides) {
    for (const StateTensor& tensor : scripts[side].state)
      counts[side][tensor.layer.get()] += tensor.is_parameter ? 1 : 0;
  }
  for (const Result& result : scripts.results) {
    const auto& [ours, theirs] = result.tensors;
    if (result.key.group != Group::grad || ours == nullptr || theirs == nullptr || !ours->update || !theirs->update)
      continue;
    const Both<const Layer*> layers{ours->layer.get(), theirs->layer.get()};
    const Sketch& start = scripts.sides.left->sketch(ours->before);
    if (layers.left == nullptr || layers.right == nullptr || !layers.left->built_in ||
        layers.left->type != layers.right->type || counts.left[layers.left] == counts.right[layers.right] ||
        is_uniform(start) || !alike(start, scripts.sides.right->sketch(theirs->before)))
      continue;
    if (std::optional<Suspect> suspect = other_settings(layers, nullptr)) return suspect;
  }
  return std::nullopt;
}

}  // namespace

/// One side runs a layer once more while it is training, and only the layer's statistics keep a trace of that.
std::optional<Suspect> further_call(const Scripts& scripts, const Focus& focus) {
  if (scripts[Which::left].losses.size() != scripts[Which::right].losses.size()) return std::nullopt;
  for (const Which side : both_sides) {
    for (const Node* node : {focus.operand[side], focus.user[side]}) {
      if (node == nullptr || !node->op || site_of(*node).training != true) continue;
      const Site& site = site_of(*node);
      const auto is_statistic = [&](const StateTensor& tensor) {
        return !tensor.is_parameter && tensor.changed && tensor.layer == site.layer;
      };
      if (site.layer == nullptr || std::ranges::none_of(scripts[side].state, is_statistic)) continue;
      Both<int> calls{};
      Both<Lines> lines;
      for (const Which each : both_sides) {
        for (const Node& other : scripts[each].trace.nodes) {
          const Site& there = site_of(other);
          if (!other.op || other.op->name != node->op->name || there.stage != Stage::forward ||
              there.training != true || there.layer == nullptr || there.layer->path != site.layer->path)
            continue;
          ++calls[each];
          // A count of calls is off only at the last one, whichever is the further one.
          if (each == side && !there.lines.empty()) append(lines[side], {there.lines.back()});
        }
      }
      if (calls[opposite(side)] == 0 || calls[side] <= calls[opposite(side)]) continue;
      return place(FurtherCall{site.layer->type}, side, lines, node);
    }
  }
  return std::nullopt;
}

std::optional<Suspect> other_phase(const Scripts& scripts, const Focus& focus) {
  const Both<const Layer*> layers = layers_of(scripts, focus);
  if (layers.left == nullptr || layers.right == nullptr || layers.left->type != layers.right->type) return std::nullopt;
  const Both<const Node*> first{focus.first(Which::left), focus.first(Which::right)};
  // The user's own layers may differ for any reason, unless they run the same line.
  if (first.left != nullptr && first.right != nullptr && !in_built_in_layer(site_of(*first.right)) &&
      site_of(*first.left).text != site_of(*first.right).text)
    return std::nullopt;
  Both<std::optional<bool>> training;
  Both<Lines> lines;
  for (const Which side : both_sides) {
    const Site* site = first[side] != nullptr ? &site_of(*first[side]) : nullptr;
    // A layer's first values were made before it had a phase.
    if (site == nullptr || !site->training || site->layer.get() != layers[side]) {
      const Site* user = focus.user[side] != nullptr && focus.user[side]->op ? &site_of(*focus.user[side]) : nullptr;
      site = user != nullptr && user->layer.get() == layers[side] && user->training ? user : nullptr;
    }
    training[side] = site != nullptr ? site->training : layers[side]->training;
    lines[side] = site != nullptr ? site->phase_lines : layers[side]->phase_lines;
  }
  if (!training.left || !training.right || training.left == training.right) return std::nullopt;
  const Which in_eval = *training.left ? Which::right : Which::left;
  OtherPhase phase{layers.right->type, {Phase::train, Phase::train}};
  phase.phases[in_eval] = Phase::eval;
  Suspect suspect = place(phase, in_eval, lines, focus.lead());
  const std::string& path = layers.right->path;
  suspect.origins.push_back({Origin::Topic::phase, {}, path.substr(0, path.find('/'))});
  return suspect;
}

std::optional<Suspect> other_layer_setting(const Scripts& scripts, const Focus& focus) {
  const Both<const Layer*> layers = layers_of(scripts, focus);
  if (layers.left == nullptr || layers.right == nullptr || !in_built_in_layer(site_of(*focus.lead()))) return {};
  if (layers.left->type == layers.right->type) return other_settings(layers, focus.lead());
  const bool has_more = focus.is_stretch && !(is_one_place(focus.own.left) && is_one_place(focus.own.right));
  const auto is_plain = [&](Which side) {
    const auto is_inside = [&](const auto& layer) { return layer->path.starts_with(layers[side]->path + '/'); };
    return layers[side]->built_in && std::ranges::none_of(scripts[side].layers, is_inside);
  };
  if (!std::ranges::all_of(both_sides, is_plain) || has_more) return std::nullopt;
  return at_layers(other_class(OtherOps::Role::layer, layers.left->type, layers.right->type), {}, layers, focus.lead());
}

/// A parameter of another size may not show before its gradient does, as an embedding with a spare row. Nor may one
/// that a side lacks.
std::optional<Suspect> other_size(const Scripts& scripts, const Focus& /*focus*/) {
  for (const Result& result : scripts.results) {
    const auto& [ours, theirs] = result.tensors;
    if (!is_shared_state(result.key) || (ours == nullptr && theirs == nullptr)) continue;
    if (ours != nullptr && theirs != nullptr &&
        scripts.sides.left->sketch(ours->after).shape == scripts.sides.right->sketch(theirs->after).shape)
      continue;
    const Which side = theirs != nullptr ? Which::right : Which::left;
    Both<const Layer*> layers{};
    layers[side] = result.tensors[side]->layer.get();
    if (layers[side] == nullptr || !layers[side]->built_in) continue;
    for (const auto& other : scripts[opposite(side)].layers) {
      if (other->path != layers[side]->path || other->type != layers[side]->type) continue;
      layers[opposite(side)] = other.get();
      if (std::optional<Suspect> suspect = other_settings(layers, nullptr)) return suspect;
    }
  }
  return other_parameters(scripts);
}

std::optional<std::pair<std::vector<NamedValues>, Both<Lines>>> loaders_differ(const Both<const Layer*>& loaders) {
  if (loaders.left == nullptr || loaders.right == nullptr) return std::nullopt;
  const std::vector<NamedValues> settings = differing(loaders.left->settings, loaders.right->settings);
  if (settings.empty()) return std::nullopt;
  return {{settings, {lines_of_settings(*loaders.left, settings), lines_of_settings(*loaders.right, settings)}}};
}

std::optional<Suspect> other_loader(const Scripts& /*scripts*/, const Focus& focus) {
  const Both<const Node*> first{focus.first(Which::left), focus.first(Which::right)};
  if (first.left == nullptr || first.right == nullptr) return std::nullopt;
  const auto found = loaders_differ({site_of(*first.left).loader.get(), site_of(*first.right).loader.get()});
  if (!found || !is_data(first.left) || !is_data(first.right)) return std::nullopt;
  Suspect suspect =
      place(OtherSetting{"the loader", found->first, OtherSetting::Role::loader}, Which::right, found->second, nullptr);
  suspect.finding.is_unlocated = true;
  suspect.origins.push_back({Origin::Topic::input});
  return suspect;
}

}  // namespace lockstep::parity::script
