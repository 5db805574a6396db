#include "sides/script/step.hpp"

#include <algorithm>
#include <cstdlib>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using detail::intern;

template <class Enumeration>
Enumeration choice_of(const Json& json, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, json.get<std::string>());
  if (found == names.end()) throw Error("the adapter sent the unknown name " + json.dump());
  return static_cast<Enumeration>(found - names.begin());
}

const Json& list_at(const Json& json, const char* name) {
  static const Json empty = Json::array();
  return json.contains(name) ? json.at(name) : empty;
}

Lines lines_at(const Json& json, const char* name) {
  Lines lines;
  for (const Json& line : list_at(json, name)) lines.push_back(source_of(line.get<std::string>()));
  return lines;
}

std::optional<bool> training_of(const Json& json) {
  const Json training = json.value("training", Json());
  return training.is_null() ? std::nullopt : std::optional(training.get<bool>());
}

/// Axes beyond those that a `Shape` can hold are folded into its last.
Shape shape_of(const Json& extents) {
  Shape shape;
  for (const std::int64_t extent : extents) {
    if (shape.rank() < Shape::max_rank) {
      shape.push_back(extent);
    } else {
      shape[Shape::max_rank - 1] *= extent;
    }
  }
  return shape;
}

AttributeValue attribute_of(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array()) return json.get<std::vector<std::int64_t>>();
  return json.get<std::string>();
}

/// How far a value may be from what its maker meant.
double rounding_of(const std::string& dtype) {
  if (dtype == "bfloat16") return 0x1p-7;
  if (dtype == "float16") return 0x1p-10;
  return dtype == "float32" || dtype == "complex64" ? ulp : 0;
}

/// Reads one rank's message into the step that all share.
class RankReader {
 public:
  RankReader(const Json& turn, const std::map<Reference, Carried>& carried, Step& step)
      : turn_(turn), carried_(carried), step_(step), rank_(turn.at("rank")) {
    for (const auto& [number, layer] : turn.at("layers").items()) {
      layers_[number] = std::make_shared<const Layer>(
          Layer{layer.at("path"), layer.at("class"), layer.at("built_in"), lines_at(layer, "made"),
                layer.at("settings").get<Settings>(), training_of(layer), lines_at(layer, "phase_lines"),
                layer.value("conventions", Conventions()), lines_at(layer, "frozen")});
    }
    for (const Json& site : turn.at("sites")) sites_.push_back(std::make_shared<const Site>(read_site(site)));
  }

  /// Reads nodes up to the next collective, and returns that rank's part in it.
  std::optional<Value> read_to_collective() {
    for (; next_ < turn_.at("nodes").size(); ++next_) {
      const Json& node = turn_.at("nodes")[next_];
      if (node.contains("collective")) return value_of(node.at("inputs")[0]);
      std::vector<Value> inputs;
      for (const Json& input : node.at("inputs")) inputs.push_back(value_of(input));
      read_node(node, std::move(inputs));
    }
    return std::nullopt;
  }

  void read_collective(const std::vector<Value>& parts) { read_node(turn_.at("nodes")[next_++], parts); }

  void read_rest() {
    for (const Json& value : turn_.at("alive")) step_.alive.emplace(reference_of(value), value_of(value));
    for (const Json& update : turn_.at("updates")) {
      for (const Json& parameter : update.at("parameters"))
        names_[parameter.at("before").dump()] = parameter.at("name");
    }
    for (const Json& loss : list_at(turn_, "losses")) read_loss(loss);
    for (const Json& audit : list_at(turn_, "audits"))
      step_.audits.push_back({audit.at("op"), site_at(audit), audit.at("error"), audit.at("noise"), audit.at("size")});
    if (rank_ != 0) return;
    for (const auto& [number, layer] : layers_) step_.layers.push_back(layer);
    for (const Json& read : list_at(turn_, "reads"))
      step_.reads.emplace_back(value_of(read.at("value")), number_of(read.at("real")));
    for (const Json& event : list_at(turn_, "events")) {
      step_.events.push_back(
          {choice_of<Event::Kind>(event.at("what"),
                                  {"seed", "draw", "zero_grad", "compiled", "shared draws", "uncompiled", "unwatched"}),
           site_at(event), event.value("seed", ""), event.value("count", std::int64_t{0}), event.value("op", "")});
    }
    for (const Json& optimizer : turn_.at("optimizers")) {
      const Lines made = lines_at(optimizer, "made");
      step_.optimizers.emplace_back(made.empty() ? Source() : made[0], optimizer.at("updates"));
    }
    read_state();
  }

 private:
  std::shared_ptr<const Layer> layer_at(const Json& json) const {
    const auto found = layers_.find(json.value("layer", Json()).dump());
    return found == layers_.end() ? nullptr : found->second;
  }

  std::shared_ptr<const Site> site_at(const Json& json) const { return sites_.at(json.at("site")); }

  Site read_site(const Json& site) const {
    return {.lines = lines_at(site, "lines"),
            .library = source_of(site.value("library", "")),
            .function = intern(site.value("function", "")),
            .code = intern(site.value("code", "")),
            .layer = layer_at(site),
            .training = training_of(site),
            .phase_lines = lines_at(site, "phase_lines"),
            .stage = choice_of<Stage>(site.at("stage"), {"forward", "backward", "accumulate", "update"}),
            .custom = site.value("custom", false),
            .recomputed = site.value("recomputed", false),
            .compiled = site.value("compiled", false)};
  }

  Reference reference_of(const Json& value) const { return {rank_, value.at(0), value.at(1)}; }

  Value value_of(const Json& value) const {
    const auto found = values_.find(reference_of(value));
    if (found == values_.end()) throw Error("the script uses a tensor of an earlier step that the adapter has lost");
    return found->second;
  }

  std::optional<Value> value_if_any(const Json& value) const {
    return value.is_null() ? std::nullopt : std::optional(value_of(value));
  }

  Value add(Node node, Payload payload) {
    node.shape = payload.outputs.front();
    node.dtype = DType::f64;
    payload.rank = rank_;
    node.payload = std::make_shared<const Payload>(std::move(payload));
    step_.trace.nodes.push_back(std::move(node));
    return {step_.trace.size() - 1};
  }

  void add_data(const Reference& reference, const Carried& data, const Json& node) {
    values_[reference] = add({.kind = Node::Kind::data, .data = data.digest, .uncertainty = data.uncertainty},
                             {.site = site_at(node),
                              .outputs = {shape_of(data.stored->description().at("shape"))},
                              .stored = data.stored,
                              .origin = data.origin});
  }

  void read_node(const Json& node, std::vector<Value> inputs) {
    const std::int64_t number = node.at("number");
    const auto outputs = static_cast<int>(node.at("outputs").size());
    const auto has = [&](const char* trait) { return std::ranges::count(list_at(node, "traits"), Json(trait)) > 0; };
    if (node.contains("carried")) {
      for (int output = 0; output < outputs; ++output) {
        const auto found = carried_.find({rank_, number, output});
        if (found != carried_.end()) add_data(found->first, found->second, node);
      }
    } else if (node.contains("data")) {
      const Json& origin = node.at("origin");
      add_data({rank_, number, 0},
               {std::make_shared<const Stored>(node.at("data")),
                digest_of(node.at("checksum").dump() + node.at("outputs").dump()),
                rounding_of(node.at("outputs")[0][1]),
                {choice_of<DataOrigin::Kind>(origin.at("what"), {"data", "draw", "opaque", "earlier"}),
                 origin.value("op", ""), origin.value("settings", Settings()), origin.value("seed", ""),
                 node.value("text", "")}},
               node);
    } else if (has("identity")) {
      values_[{rank_, number, 0}] = inputs.at(0);
    } else {
      OpInfo op{.name = intern(node.at("op").get<std::string>()), .numerics = detail::inexact_op};
      op.numerics.commutes = has("commutes");
      if (inputs.empty()) op.numerics.purpose = Purpose::number;
      for (const auto& [name, value] : node.at("attributes").items())
        op.attributes.push_back({intern(name), attribute_of(value)});
      // Overloads of one name are told apart by what they take.
      for (const Attribute& attribute : op.attributes) op.code += std::hash<std::string_view>()(attribute.name);
      Payload payload{.site = site_at(node), .call = node.at("call"), .is_view = has("view")};
      for (const Json& output : node.at("outputs")) payload.outputs.push_back(shape_of(output[0]));
      const Value made = add(
          {.kind = Node::Kind::op, .inputs = std::move(inputs), .op = std::make_shared<const OpInfo>(std::move(op))},
          std::move(payload));
      for (int output = 0; output < outputs; ++output) values_[{rank_, number, output}] = {made.node, output};
    }
  }

  void read_loss(const Json& json) {
    Loss& loss = step_.losses.emplace_back(Loss{value_of(json.at("value")),
                                                value_of(json.at("root")),
                                                value_of(json.at("seed")),
                                                number_of(json.at("real")),
                                                site_at(json),
                                                {},
                                                rank_});
    for (const Json& gradient : list_at(json, "gradients")) {
      loss.gradients.push_back({value_of(gradient.at("of")), value_if_any(gradient.at("gradient")), gradient.at("leaf"),
                                gradient.value("exact", true), names_[gradient.at("of").dump()]});
    }
    step_.checksum += std::hash<double>()(loss.real);
  }

  void read_state() {
    std::map<std::string, std::size_t> places;
    const auto tensor_named = [&](const std::string& name) -> StateTensor& {
      const auto [place, first] = places.emplace(name, step_.state.size());
      return first ? step_.state.emplace_back(StateTensor{name}) : step_.state[place->second];
    };
    for (const Json& json : turn_.at("variables")) {
      tensor_named(json.at("name")) = {json.at("name"),
                                       json.at("role") == "parameter",
                                       json.value("frozen", false),
                                       json.at("changed"),
                                       layer_at(json),
                                       value_of(json.at("value")),
                                       json.value("axes", std::vector<std::int64_t>())};
    }
    for (const Json& json : turn_.at("updates")) {
      step_.checksum += json.at("checksum").get<std::uint64_t>();
      const auto& update = step_.updates.emplace_back(std::make_shared<const Update>(
          Update{json.at("class"), site_at(json), json.at("count"), lines_at(json, "made"), lines_at(json, "loaded"),
                 lines_at(json, "schedulers"), lines_at(json, "scheduled")}));
      for (const Json& parameter : json.at("parameters")) {
        StateTensor& tensor = tensor_named(parameter.at("name"));
        if (tensor.update == nullptr) tensor.before = value_of(parameter.at("before"));
        tensor.is_parameter = true;
        tensor.update = update;
        tensor.gradient = value_if_any(parameter.at("gradient"));
        tensor.settings = parameter.at("settings").get<Settings>();
        tensor.conventions = parameter.value("conventions", Conventions());
        for (const auto& [name, slot] : parameter.at("slots").items()) tensor.slots[name] = value_of(slot);
      }
    }
  }

  const Json& turn_;
  const std::map<Reference, Carried>& carried_;
  Step& step_;
  int rank_;
  std::map<std::string, std::shared_ptr<const Layer>> layers_;
  std::vector<std::shared_ptr<const Site>> sites_;
  std::map<Reference, Value> values_;
  /// Of the parameters, by their values before their updates.
  std::map<std::string, std::string> names_;
  std::size_t next_ = 0;
};

}  // namespace

Stored::~Stored() {
  std::error_code ignored;
  std::filesystem::remove(file_, ignored);
}

double number_of(const Json& json) {
  return json.is_string() ? std::strtod(json.get<std::string>().c_str(), nullptr) : json.get<double>();
}

Tensor digest_of(std::string_view text) {
  const std::array hash{static_cast<std::int64_t>(std::hash<std::string_view>()(text))};
  return from_values(hash, {});
}

Value append_op(Trace& trace, std::string_view name, const std::vector<Value>& inputs,
                std::vector<Attribute> attributes) {
  const Payload& first = payload_of(trace[inputs[0].node]);
  const Shape shape = first.outputs[inputs[0].output];
  const auto payload = std::make_shared<const Payload>(
      Payload{.site = first.site, .call = Json::object(), .outputs = {shape}, .rank = first.rank});
  trace.nodes.push_back({.kind = Node::Kind::op,
                         .inputs = inputs,
                         .shape = shape,
                         .dtype = DType::f64,
                         .op = std::make_shared<const OpInfo>(OpInfo{name, std::move(attributes), detail::inexact_op}),
                         .payload = payload});
  return {trace.size() - 1};
}

Step read_step(const std::vector<Json>& turns, const std::map<Reference, Carried>& carried) {
  Step step{.ranks = static_cast<int>(turns.size())};
  std::vector<RankReader> ranks;
  ranks.reserve(turns.size());
  for (const Json& turn : turns) ranks.emplace_back(turn, carried, step);
  while (true) {
    std::vector<Value> parts;
    for (RankReader& rank : ranks) {
      if (const std::optional<Value> part = rank.read_to_collective()) parts.push_back(*part);
    }
    if (parts.empty()) break;
    if (parts.size() < ranks.size()) throw Error("the ranks do not call the same collectives between two updates");
    for (RankReader& rank : ranks) rank.read_collective(parts);
  }
  for (RankReader& rank : ranks) rank.read_rest();
  return step;
}

}  // namespace lockstep::parity::script
