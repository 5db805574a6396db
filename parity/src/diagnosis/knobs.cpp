#include "diagnosis/knobs.hpp"

#include <algorithm>
#include <map>

#include "diagnosis/describe.hpp"
#include "diagnosis/signature.hpp"
#include "diagnosis/wording.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using detail::AttributeValue;
using detail::text;
using Sizes = std::vector<std::int64_t>;
using namespace std::string_literals;

struct Convention {
  Stage stage;
  std::vector<std::string_view> ops;
  std::string_view attribute;
  std::vector<AttributeValue> choices;
};

const std::vector<Convention>& conventions() {
  static const std::vector<Convention> all{
      {Stage::network, {"batch_norm", "normalize"}, "epsilon", {1e-3, 1e-5}},
      {Stage::network, {"layer_norm"}, "epsilon", {1e-3, 1e-5, 1e-6}},
      {Stage::network, {"resize"}, "grid", {"half_pixel"s, "asymmetric"s, "align_corners"s}},
      {Stage::network, {"resize"}, "interpolation", {"nearest"s, "bilinear"s}},
      {Stage::network, {"average_pool"}, "count_padding", {false, true}},
      {Stage::network, {"rectify"}, "slope", {0.0, 0.01, 0.2, 0.3}},
      {Stage::statistics, {"update_moments"}, "momentum", {0.99, 0.9, 0.1, 0.01, 1.0}},
      {Stage::statistics, {"update_moments"}, "stored_variance", {"corrected"s, "biased"s}},
      {Stage::update, {"adam"}, "epsilon_before_correction", {false, true}},
      {Stage::update, {"adam"}, "epsilon", {1e-8, 1e-7, 1e-6, 1e-5, 1e-3}},
      {Stage::update, {"adam"}, "beta1", {0.9, 0.5, 0.0}},
      {Stage::update, {"adam"}, "beta2", {0.999, 0.99, 0.9}},
      {Stage::update, {"adam"}, "weight_decay", {0.0, 0.01}},
  };
  return all;
}

AttributeValue attribute_of(const detail::Op& op, std::string_view name) {
  const std::vector<detail::Attribute> attributes = op.attributes();
  return std::ranges::find(attributes, name, &detail::Attribute::name)->value;
}

/// `same` puts the odd row of padding at the end; padding every side alike starts the windows one row earlier.
bool pads_unevenly(const Node& node) {
  const bool slides = is_op(node, "convolution") || is_op(node, "convolution_input_gradient") ||
                      is_op(node, "max_pool") || is_op(node, "average_pool");
  return slides && attribute_of(*node.op, "before") != attribute_of(*node.op, "after");
}

/// Symmetric padding that leaves the last row unused, where `same` might have been meant.
bool could_pad_unevenly(const Node& node) {
  if (!is_op(node, "convolution") || pads_unevenly(node)) return false;
  return std::ranges::min(std::get<Sizes>(attribute_of(*node.op, "before"))) > 0 &&
         std::ranges::min(std::get<Sizes>(attribute_of(*node.op, "stride"))) > 1;
}

detail::Op with_other_padding(const Node& node) {
  const AttributeValue before = attribute_of(*node.op, "before");
  const AttributeValue after = attribute_of(*node.op, "after");
  if (pads_unevenly(node)) return node.op->with_attribute("before", after).with_attribute("after", before);
  Sizes less = std::get<Sizes>(before);
  for (std::int64_t& amount : less) --amount;
  return node.op->with_attribute("before", less);
}

const LayerCall* built_in_call(const Transcript& transcript, const Node& node) {
  return node.call != none && transcript.calls[node.call].built_in ? &transcript.calls[node.call] : nullptr;
}

/// A knob for each setting of one node.
std::vector<Knob> knobs_at(const Transcript& transcript, int index) {
  const Node& node = transcript[index];
  std::vector<Knob> knobs;
  if (node.kind == Node::Kind::data && node.name.ends_with("/learning_rate")) {
    knobs.push_back({Stage::update, "learning_rate", "", {index}, node.data.item(), {1e-3}});
  }
  if (node.kind == Node::Kind::sweep && node.inputs.size() > node.targets + node.seeds && node.differentiable) {
    knobs.push_back({Stage::network, "inner gradient", "", {index}, "differentiated"s, {"a constant"s}});
  }
  if (!node.op) return knobs;
  for (const Convention& known : conventions()) {
    if (std::ranges::count(known.ops, node.op->name()) == 0) continue;
    knobs.push_back({known.stage,
                     setting_name(node.op->name(), known.attribute),
                     std::string(known.attribute),
                     {index},
                     attribute_of(*node.op, known.attribute),
                     known.choices});
  }
  if (pads_unevenly(node)) knobs.push_back({Stage::network, "padding", "", {index}, "same"s, {"symmetric"s}});
  if (could_pad_unevenly(node)) knobs.push_back({Stage::network, "padding", "", {index}, "symmetric"s, {"same"s}});
  for (const Value input : node.inputs) {
    const Node& number = transcript[input.node];
    const LayerCall* call = built_in_call(transcript, node);
    if (!is_op(node, "multiply") || !is_op(number, "fill") || (call != nullptr && !call->update)) continue;
    knobs.push_back({call == nullptr ? Stage::network : Stage::update,
                     call == nullptr ? "constant" : "setting",
                     "value",
                     {input.node},
                     attribute_of(*number.op, "value"),
                     {1.0}});
  }
  return knobs;
}

}  // namespace

std::vector<Knob> knobs_of(const Transcript& transcript) {
  std::vector<Knob> knobs;
  for (const bool whole_model : {true, false}) {
    std::map<std::string, std::size_t> places;
    for (int index = 0; index < transcript.size(); ++index) {
      for (Knob& knob : knobs_at(transcript, index)) {
        const Node& node = transcript[knob.nodes[0]];
        const std::string scope = !whole_model                 ? site_of(transcript, node)
                                  : knob.subject == "constant" ? to_string(node.site.line)
                                                               : "";
        const std::string key =
            text(static_cast<int>(knob.stage), knob.subject, ' ', detail::attribute_text(knob.value), ' ', scope);
        knob.whole_model = whole_model;
        const auto [place, first] = places.emplace(key, knobs.size());
        if (first) {
          knobs.push_back(std::move(knob));
        } else {
          knobs[place->second].nodes.push_back(knob.nodes[0]);
        }
      }
    }
  }
  const std::vector<Knob> all = knobs;
  std::erase_if(knobs, [&](const Knob& knob) {
    return !knob.whole_model && std::ranges::any_of(all, [&](const Knob& wide) {
      return wide.whole_model && wide.subject == knob.subject && wide.nodes == knob.nodes;
    });
  });
  return knobs;
}

Transcript turned(Transcript transcript, const Knob& knob, const AttributeValue& value) {
  for (const int index : knob.nodes) {
    Node& node = transcript.nodes[index];
    if (!knob.attribute.empty()) {
      node.op = node.op->with_attribute(knob.attribute, value);
    } else if (node.kind == Node::Kind::sweep) {
      node.differentiable = false;
    } else if (node.op) {
      node.op = with_other_padding(node);
    } else {
      node.data = scalar(std::get<double>(value), node.data.dtype());
    }
  }
  return transcript;
}

Cause describe_knob(const Transcript& transcript, const Knob& knob, const AttributeValue& value) {
  const Node& first = transcript[knob.nodes.front()];
  Cause cause{.kind = knob.subject == "constant" ? CauseKind::constant : CauseKind::attribute,
              .site = site_of(transcript, first),
              .subject = knob.subject,
              .left = setting_text(knob.value, value),
              .right = setting_text(value, knob.value)};
  for (const int node : knob.nodes) add_sites(cause, {.site = site_of(transcript, transcript[node])});
  const LayerCall* call = built_in_call(transcript, first);
  const Line line = call != nullptr  ? call->definition
                    : first.variable ? first.variable->definition.value_or(first.site.line)
                                     : first.site.line;
  set_sources(cause, to_string(line), "");
  cause.advice = text("The record fits ", knob.subject, ' ', cause.right, ": use the same on both sides.");
  if (first.kind == Node::Kind::sweep) {
    cause.kind = CauseKind::structure;
    cause.advice =
        "In the record no gradient flows back through this gradient: look for an op without a second "
        "derivative, or a missing create_graph=True.";
  }
  return cause;
}

}  // namespace lockstep::parity
