#include "diagnosis/runs/settings.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using Kind = Setting::Kind;
using Range = Setting::Range;
using Sizes = std::vector<std::int64_t>;
using namespace std::string_literals;

/// An attribute that frameworks differ in.
struct Varying {
  Stage stage;
  std::vector<std::string_view> ops;
  std::string_view attribute;
  std::vector<AttributeValue> choices;
  Range range = Range::any;
};

const std::vector<Varying>& varying_attributes() {
  static const std::vector<Varying> all{
      {Stage::network, {"batch_norm", "normalize"}, "epsilon", {1e-3, 1e-5}, Range::size},
      {Stage::network, {"layer_norm"}, "epsilon", {1e-3, 1e-5, 1e-6}, Range::size},
      {Stage::network, {"resize"}, "grid", {"half_pixel"s, "asymmetric"s, "align_corners"s}},
      {Stage::network, {"resize"}, "interpolation", {"nearest"s, "bilinear"s}},
      {Stage::network, {"average_pool"}, "count_padding", {false, true}},
      {Stage::network, {"rectify"}, "slope", {0.0, 0.01, 0.2, 0.3}},
      {Stage::statistics, {"update_moments"}, "momentum", {0.99, 0.9, 0.1, 0.01, 1.0}},
      {Stage::statistics, {"update_moments"}, "stored_variance", {"corrected"s, "biased"s}},
      {Stage::update, {"adam"}, "epsilon_before_correction", {false, true}},
      {Stage::update, {"adam"}, "epsilon", {1e-8, 1e-7, 1e-6, 1e-5, 1e-3}, Range::size},
      {Stage::update, {"adam"}, "beta1", {0.9, 0.5, 0.0}, Range::share},
      {Stage::update, {"adam"}, "beta2", {0.999, 0.99, 0.9}, Range::share},
      {Stage::update, {"adam"}, "weight_decay", {0.0, 0.01}},
  };
  return all;
}

bool is_op(const Node& node, std::string_view name) { return node.op && node.op->name == name; }

/// `same` puts the odd row of padding at the end; padding every side alike starts the windows one row earlier.
bool pads_unevenly(const Node& node) {
  const bool slides = is_op(node, "convolution") || is_op(node, "convolution_input_gradient") ||
                      is_op(node, "max_pool") || is_op(node, "average_pool");
  return slides && *node.op->find("before") != *node.op->find("after");
}

/// Symmetric padding that leaves the last row unused, where `same` might have been meant.
bool could_pad_unevenly(const Node& node) {
  if (!is_op(node, "convolution") || pads_unevenly(node)) return false;
  return std::ranges::min(std::get<Sizes>(*node.op->find("before"))) > 0 &&
         std::ranges::min(std::get<Sizes>(*node.op->find("stride"))) > 1;
}

void pad_the_other_way(Node& node) {
  const AttributeValue before = *node.op->find("before");
  Sizes other = std::get<Sizes>(*node.op->find("after"));
  if (pads_unevenly(node)) {
    node.set_attribute("after", before);
  } else {
    for (std::int64_t& amount : other) --amount;
  }
  node.set_attribute("before", other);
}

std::vector<Setting> settings_at(const Trace& trace, int index) {
  const Node& node = trace[index];
  std::vector<Setting> found;
  if (node.kind == Node::Kind::data && node.variable && node.variable->is_rate)
    found.push_back({Stage::update, Kind::learning_rate, {index}, node.data.item(), {1e-3}});
  if (node.kind == Node::Kind::sweep && node.inputs.size() > node.targets + node.seeds && node.differentiable)
    found.push_back({Stage::network, Kind::inner_gradient, {index}, "differentiated"s, {"a constant"s}});
  if (!node.op) return found;
  for (const auto& [stage, ops, attribute, choices, range] : varying_attributes()) {
    if (std::ranges::count(ops, node.op->name) > 0)
      found.push_back({stage, Kind::attribute, {index}, *node.op->find(attribute), choices, attribute, range});
  }
  if (pads_unevenly(node)) found.push_back({Stage::network, Kind::padding, {index}, "same"s, {"symmetric"s}});
  if (could_pad_unevenly(node)) found.push_back({Stage::network, Kind::padding, {index}, "symmetric"s, {"same"s}});
  const LayerCall* call = trace.built_in_call(node);
  for (const Value input : node.inputs) {
    if (!node.is(Purpose::product) || !trace[input.node].is(Purpose::number)) continue;
    const auto& [attribute, value] = trace[input.node].op->attributes.front();
    if (call == nullptr)
      found.push_back({Stage::network, Kind::factor, {input.node}, value, {1.0}, attribute, Range::size});
    if (call != nullptr && call->update)
      found.push_back({Stage::update, Kind::optimizer_factor, {input.node}, value, {1.0}, attribute});
  }
  return found;
}

}  // namespace

std::vector<Setting> settings_of(const Trace& trace) {
  std::vector<Setting> settings;
  for (const bool whole_model : {true, false}) {
    // By what it is, its value, and the layer or line that it is kept to.
    std::map<std::tuple<Stage, Kind, std::string_view, std::string, std::string>, std::size_t> places;
    for (int index = 0; index < trace.size(); ++index) {
      for (Setting& setting : trace[index].unused ? std::vector<Setting>() : settings_at(trace, index)) {
        const Node& node = trace[setting.nodes[0]];
        const std::string scope = !whole_model                   ? trace.site_of(node)
                                  : setting.kind == Kind::factor ? to_string(node.place.source)
                                                                 : "";
        setting.whole_model = whole_model;
        const auto [place, first] = places.try_emplace(
            {setting.stage, setting.kind, setting.attribute, detail::attribute_text(setting.value), scope},
            settings.size());
        if (first) {
          settings.push_back(std::move(setting));
        } else {
          settings[place->second].nodes.push_back(setting.nodes[0]);
        }
      }
    }
  }
  std::set<std::tuple<Kind, std::string_view, std::vector<int>>> seen;
  std::erase_if(settings, [&](const Setting& setting) {
    return !seen.emplace(setting.kind, setting.attribute, setting.nodes).second;
  });
  return settings;
}

Trace with_value(Trace trace, const Setting& setting, const AttributeValue& value) {
  for (const int index : setting.nodes) {
    Node& node = trace.nodes[index];
    if (!setting.attribute.empty()) node.set_attribute(setting.attribute, value);
    if (setting.kind == Kind::inner_gradient) node.differentiable = false;
    if (setting.kind == Kind::padding) pad_the_other_way(node);
    if (setting.kind == Kind::learning_rate) node.data = scalar(std::get<double>(value), node.data.dtype());
  }
  return trace;
}

Finding finding_for(const Trace& trace, const Setting& setting, const AttributeValue& value) {
  const Node& first = trace[setting.nodes.front()];
  const std::map<Kind, std::string_view> names{
      {Kind::attribute, setting.attribute}, {Kind::learning_rate, "learning_rate"},
      {Kind::padding, "padding"},           {Kind::inner_gradient, "inner gradient"},
      {Kind::factor, "constant"},           {Kind::optimizer_factor, "setting"}};
  const OtherSetting what{
      setting.kind == Kind::optimizer_factor ? "the optimizer" : "",
      {{std::string(names.at(setting.kind)), {setting.value, value}}},
      setting.kind == Kind::inner_gradient ? OtherSetting::Role::inner_gradient : OtherSetting::Role::plain};
  Finding finding{what, trace.site_of(first), {trace.source_of_setting(first)}};
  for (const int node : setting.nodes) finding.other_sites.push_back(trace.site_of(trace[node]));
  return finding;
}

}  // namespace lockstep::parity
