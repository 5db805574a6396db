#include "sides/script/turn_reader.hpp"

#include <algorithm>
#include <list>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using detail::intern;

constexpr int protocol = 4;
/// No tensor has more elements, and sums of such counts do not overflow.
constexpr double most_elements = 1e15;

/// Both forms of a step share each file, which goes with its last user.
using Files = std::map<std::string, std::shared_ptr<const Stored>>;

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

std::map<std::string, Lines> writers_of(const Json& owner) {
  std::map<std::string, Lines> writers;
  const Json written = owner.value("written", Json::object());
  for (const auto& [name, lines] : written.items()) writers[name] = lines_at(written, name.c_str());
  return writers;
}

std::optional<bool> training_of(const Json& json) {
  const Json training = json.value("training", Json());
  return training.is_null() ? std::nullopt : std::optional(training.get<bool>());
}

/// Axes beyond those that a `Shape` can hold are folded into its last.
Shape shape_from(const Json& extents) {
  Shape shape;
  double count = 1;
  for (const std::int64_t extent : extents.get<std::vector<std::int64_t>>()) {
    count *= std::max(static_cast<double>(extent), 1.0);
    if (extent < 0 || count > most_elements) throw Error("the adapter sent the impossible shape " + extents.dump());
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

Placement placement_of(const Json& json, int ranks) {
  Placement placement{shape_from(json.at("shape")), json.at("start"), json.value("flat", false), json.at("ranks"),
                      json.value("divisor", std::int64_t{1})};
  if (json.contains("mesh")) placement.mesh = json.at("mesh").get<int>();
  if (placement.ranks.empty() || std::ssize(placement.ranks) > ranks)
    throw Error("the adapter sent the impossible placement " + json.dump());
  return placement;
}

/// What the ranks have given to their collectives so far, by key.
using Posts = std::map<std::string, Value>;

/// Reads one rank's message into the step that all share.
class RankReader {
 public:
  RankReader(const Json& turn, const std::map<Reference, Carried>& carried, bool as_run, Files& files, Posts& posts,
             Step& step)
      : turn_(turn),
        carried_(carried),
        as_run_(as_run),
        files_(files),
        posts_(posts),
        step_(step),
        rank_(turn.at("rank")) {
    if (turn.value("protocol", 0) != protocol) throw Error("the adapter is not of this release");
    for (const auto& [number, layer] : turn.at("layers").items()) {
      layers_[number] = std::make_shared<const Layer>(
          Layer{layer.at("path"), layer.at("class"), layer.at("built_in"), lines_at(layer, "made"),
                layer.at("settings").get<Settings>(), training_of(layer), lines_at(layer, "phase_lines"),
                layer.value("conventions", Conventions()), lines_at(layer, "frozen"), writers_of(layer),
                layer.value("statistics", false)});
    }
    for (const Json& node : turn.at("nodes")) unread_.push_back(&node);
    for (const Json& site : turn.at("sites")) sites_.push_back(std::make_shared<const Site>(read_site(site)));
  }

  bool is_done() const { return unread_.empty(); }

  /// Reads on for as long as the nodes are ready, and take from other ranks or do not. False if it has read none.
  bool read_run(bool of_takers) {
    const std::size_t before = unread_.size();
    while (!is_done() && unread_.front()->contains("takes") == of_takers && is_ready(*unread_.front()))
      read(unread_.begin());
    return unread_.size() < before;
  }

  /// A rank that receives without waiting may go on to send what its sender waits for.
  bool read_ahead() {
    const auto ready = std::ranges::find_if(unread_, [&](const Json* node) { return is_ready(*node); });
    if (ready == unread_.end()) return false;
    read(ready);
    return true;
  }

  [[noreturn]] void refuse() const {
    const Json& node = *unread_.front();
    if (!node.contains("takes")) throw Error("the script uses a tensor of an earlier step that the adapter has lost");
    throw Error(detail::text("the ranks do not call the same collectives between two updates: nothing answers rank ",
                             rank_, "'s ", node.at("op").get<std::string>(), " at ", innermost(site_at(node)->lines)));
  }

  void read_rest() {
    for (const Json& value : turn_.at("alive")) step_.alive.emplace(reference_of(value), value_of(value));
    for (const Json& update : turn_.at("updates")) {
      for (const Json& parameter : update.at("parameters"))
        names_[parameter.at("before").dump()] = parameter.at("name");
    }
    for (const Json& loss : list_at(turn_, "losses")) read_loss(loss);
    for (const Json& audit : list_at(turn_, "audits"))
      step_.audits.push_back({audit.at("op"), site_at(audit), audit.at("error"), audit.at("noise"), audit.at("size")});
    for (const auto& [number, layer] : layers_) step_.layers.push_back(layer);
    for (const Json& read : list_at(turn_, "reads"))
      step_.reads.emplace_back(value_of(read.at("value")), number_of(read.at("real")));
    step_.exported = step_.exported || turn_.at("exported");
    step_.ulp_elsewhere = std::max(step_.ulp_elsewhere, turn_.value("ulp_elsewhere", 0.0));
    read_state();
    if (rank_ != 0) return;
    step_.framework = turn_.at("framework");
    step_.packages = turn_.value("packages", Settings());
    step_.threads = turn_.value("threads", 0);
    step_.ended = turn_.value("ended", false);
    step_.unseeded = turn_.at("unseeded");
    for (const Json& event : list_at(turn_, "events")) {
      step_.events.push_back(
          {choice_of<Event::Kind>(event.at("what"), {"seed", "draw", "clearing", "compiled", "shared draws",
                                                     "uncompiled", "unwatched", "overflow", "unaudited"}),
           site_at(event), event.value("seed", ""), event.value("count", std::int64_t{0}), event.value("op", "")});
    }
    for (const Json& optimizer : turn_.at("optimizers")) {
      step_.optimizers.emplace_back(innermost(lines_at(optimizer, "made")), optimizer.at("updates"));
    }
    read_outputs();
  }

 private:
  bool is_ready(const Json& node) const {
    return std::ranges::all_of(node.at("inputs"),
                               [&](const Json& input) { return values_.contains(reference_of(input)); }) &&
           std::ranges::all_of(list_at(node, "takes"), [&](const Json& key) { return posts_.contains(key); });
  }

  void read(std::list<const Json*>::iterator place) {
    const Json& node = **place;
    unread_.erase(place);
    std::vector<Value> inputs;
    for (const Json& input : node.at("inputs")) inputs.push_back(value_of(input));
    for (const Json& key : list_at(node, "takes")) inputs.push_back(posts_.at(key));
    if (node.contains("posts")) {
      posts_[node.at("posts")] = inputs.at(0);
      return;
    }
    read_node(node, std::move(inputs));
    if (node.contains("takes") && node.at("attributes").value("collective", Json()) == "receive")
      step_.has_stages = true;
  }

  std::shared_ptr<const Layer> layer_at(const Json& json, const char* name = "layer") const {
    const auto found = layers_.find(json.value(name, Json()).dump());
    return found == layers_.end() ? nullptr : found->second;
  }

  std::shared_ptr<const Site> site_at(const Json& json) const { return sites_.at(json.at("site").get<std::size_t>()); }

  Site read_site(const Json& site) const {
    return {.lines = lines_at(site, "lines"),
            .library = source_of(site.value("library", "")),
            .function = intern(site.value("function", "")),
            .code = intern(site.value("code", "")),
            .text = intern(site.value("text", "")),
            .layer = layer_at(site),
            .loader = layer_at(site, "loader"),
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

  Value add_data(const Carried& data, const Json& node, int output) {
    const Json& type = node.at("outputs").at(output);
    return add({.kind = Node::Kind::data, .data = data.digest, .uncertainty = data.uncertainty},
               {.site = site_at(node),
                .outputs = {shape_from(data.stored->description().at("shape"))},
                .formats = {intern(type.at(1).get<std::string>())},
                .stored = data.stored,
                .origin = data.origin});
  }

  Carried saved(const Json& data) {
    const auto [file, is_new] = files_.try_emplace(data.at("file"));
    if (is_new) file->second = std::make_shared<const Stored>(data);
    return {file->second, digest_of(identity_of(data)), ulp_of(data.at("dtype").get<std::string>())};
  }

  Value read_data(const Json& node) {
    const Json& origin = node.at("origin");
    Carried data = saved(node.at("data"));
    data.origin = {choice_of<DataOrigin::Kind>(origin.at("what"), {"data", "draw", "opaque", "earlier", "unseen"}),
                   origin.value("op", ""),
                   origin.value("settings", Settings()),
                   origin.value("seed", ""),
                   origin.value("law", ""),
                   origin.value("generator", ""),
                   node.value("text", "")};
    // It is as rounded as the ops before it, whatever its own format.
    if (data.origin.kind == DataOrigin::Kind::opaque || data.origin.kind == DataOrigin::Kind::unseen ||
        origin.contains("untraced"))
      data.uncertainty =
          data.uncertainty > 0 ? std::max({data.uncertainty, step_.coarsest_ulp, origin.value("ulps", 1) * ulp}) : 0;
    return add_data(data, node, 0);
  }

  int read_op(const Json& node, std::vector<Value> inputs) {
    const auto has = [&](const char* trait) { return std::ranges::count(list_at(node, "traits"), Json(trait)) > 0; };
    OpInfo op{.name = intern(node.at("op").get<std::string>()), .numerics = detail::inexact_op};
    op.numerics.commutes = has("commutes");
    if (inputs.empty()) op.numerics.purpose = Purpose::number;
    for (const auto& [name, value] : node.at("attributes").items())
      op.attributes.push_back({intern(name), attribute_of(value)});
    // Overloads of one name are told apart by what they take.
    for (const Attribute& attribute : op.attributes) op.code += std::hash<std::string_view>()(attribute.name);
    Payload payload{.site = site_at(node),
                    .call = node.at("call"),
                    .is_view = has("view") && !inputs.empty(),
                    .is_layers_own = has("layer's")};
    if (node.contains("bits")) payload.bits = node.at("bits").get<std::int64_t>();
    const Json roles = node.value("roles", Json::object());
    for (const auto& [name, role] : roles.items()) {
      if (op.find(name) != nullptr)
        payload.roles.emplace(intern(name), choice_of<AttributeRole>(role, {"address", "factor", "sign"}));
    }
    for (const Json& output : node.at("outputs")) {
      payload.outputs.push_back(shape_from(output.at(0)));
      payload.formats.push_back(intern(output.at(1).get<std::string>()));
    }
    if (payload.outputs.empty() || (inputs.empty() && op.name.starts_with('@')))
      throw Error(detail::text("the adapter sent a node of ", op.name, " without an input or an output"));
    return add({.kind = Node::Kind::op,
                .inputs = std::move(inputs),
                .op = std::make_shared<const OpInfo>(std::move(op))},
               std::move(payload))
        .node;
  }

  void read_node(const Json& node, std::vector<Value> inputs) {
    const std::int64_t number = node.at("number");
    const auto outputs = static_cast<int>(node.at("outputs").size());
    if (node.contains("carried")) {
      for (int output = 0; output < outputs; ++output) {
        const auto found = carried_.find({rank_, number, output});
        if (found != carried_.end())
          step_.carried[found->first] = values_[found->first] = add_data(found->second, node, output);
      }
      return;
    }
    if (node.contains("data")) {
      step_.entered[{rank_, number, 0}] = values_[{rank_, number, 0}] = read_data(node);
      return;
    }
    for (const Json& output : node.at("outputs"))
      step_.coarsest_ulp = std::max(step_.coarsest_ulp, ulp_of(output.at(1).get<std::string>()));
    if (!as_run_ && std::ranges::count(list_at(node, "traits"), Json("identity")) > 0 && inputs.size() == 1) {
      values_[{rank_, number, 0}] = inputs[0];
      return;
    }
    const int made = read_op(node, std::move(inputs));
    for (int output = 0; output < outputs; ++output) {
      values_[{rank_, number, output}] = {made, output};
      const Json::json_pointer observed(detail::text("/observed/", output));
      if (as_run_ && node.contains(observed))
        step_.observed[{made, output}] = add_data(saved(node.at(observed)), node, output);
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

  void read_outputs() {
    for (const Json& json : list_at(turn_, "outputs")) {
      const Output& output = step_.outputs.emplace_back(
          Output{choice_of<Output::Role>(json.at("role"), {"export", "decider", "ranking", "result"}), json.at("step"),
                 site_at(json), intern(json.at("dtype").get<std::string>()), rows_of(json.at("real")),
                 value_if_any(json.value("value", Json())), json.value("choices", std::vector<std::int64_t>()),
                 json.value("luck", std::int64_t{0})});
      step_.checksum = step_.checksum * 31 + std::hash<double>()(output.real.whole.squares);
      for (const double number : output.real.whole.values.values<double>())
        step_.checksum += std::hash<double>()(number);
    }
    for (const Json& json : list_at(turn_, "predictions")) {
      Prediction& prediction = step_.predictions.emplace_back(
          Prediction{{}, value_of(json.at("value")), json.at("weights"), json.at("bits"), site_at(json)});
      for (const Json& input : json.at("inputs")) prediction.inputs.push_back(value_of(input));
    }
    for (const Json& json : list_at(turn_, "held"))
      step_.held.push_back({json.at("name"), json.value("slot", ""), value_of(json.at("value"))});
    const Json repeats = turn_.value("repeats", Json::object());
    for (const Json& each : list_at(repeats, "chances"))
      step_.chances.lines.emplace_back(each.at(0), source_of(each.at(1).get<std::string>()));
    for (const auto& [name, hashes] : {std::pair("texts", &step_.chances.texts), {"seeds", &step_.chances.seeds}}) {
      for (const Json& each : list_at(repeats, name))
        hashes->emplace_back(source_of(each.at(0).get<std::string>()), each.at(1));
    }
  }

  void read_state() {
    std::map<std::string, std::size_t> places;
    const auto tensor_named = [&](const std::string& name) -> StateTensor& {
      const auto [place, first] = places.emplace(name, step_.state.size());
      const std::string unique = rank_ == 0 ? name : detail::text(name, " (rank ", rank_, ')');
      return first ? step_.state.emplace_back(StateTensor{.name = unique, .rank = rank_, .local_name = name})
                   : step_.state[place->second];
    };
    for (const Json& json : turn_.at("variables")) {
      StateTensor& tensor = tensor_named(json.at("name"));
      tensor.is_parameter = json.at("role") == "parameter";
      tensor.frozen = json.value("frozen", false);
      tensor.changed = json.at("changed");
      tensor.layer = layer_at(json);
      tensor.after = value_of(json.at("value"));
      tensor.axes = json.value("axes", Extents());
      tensor.start = json.value("start", std::int64_t{0});
      if (json.contains("placement")) tensor.placements[""] = placement_of(json.at("placement"), step_.ranks);
    }
    for (const Json& json : turn_.at("updates")) {
      step_.checksum += json.value("checksum", std::uint64_t{0});
      const auto& update = step_.updates.emplace_back(std::make_shared<const Update>(
          Update{json.at("class"), site_at(json), json.at("count"), lines_at(json, "made"), lines_at(json, "loaded"),
                 lines_at(json, "schedulers"), lines_at(json, "scheduled"), writers_of(json)}));
      for (const Json& parameter : json.at("parameters")) {
        StateTensor& tensor = tensor_named(parameter.at("name"));
        if (tensor.update == nullptr) tensor.before = value_of(parameter.at("before"));
        tensor.is_parameter = true;
        tensor.update = update;
        tensor.gradient = value_if_any(parameter.at("gradient"));
        tensor.settings = parameter.at("settings").get<Settings>();
        tensor.conventions = parameter.value("conventions", Conventions());
        const Json placements = parameter.value("placements", Json::object());
        for (const auto& [part, placement] : placements.items())
          tensor.placements[part] = placement_of(placement, step_.ranks);
        for (const auto& [name, slot] : parameter.at("slots").items()) tensor.slots[name] = value_of(slot);
      }
    }
  }

  const Json& turn_;
  const std::map<Reference, Carried>& carried_;
  bool as_run_;
  Files& files_;
  Posts& posts_;
  Step& step_;
  int rank_;
  std::map<std::string, std::shared_ptr<const Layer>> layers_;
  std::vector<std::shared_ptr<const Site>> sites_;
  std::map<Reference, Value> values_;
  /// Of the parameters, by their values before their updates.
  std::map<std::string, std::string> names_;
  /// The nodes that have not been read.
  std::list<const Json*> unread_;
};

Step read_step(const std::vector<Json>& turns, const std::map<Reference, Carried>& carried, bool as_run, Files& files) {
  Step step{.ranks = static_cast<int>(turns.size())};
  Posts posts;
  std::vector<RankReader> ranks;
  ranks.reserve(turns.size());
  for (const Json& turn : turns) ranks.emplace_back(turn, carried, as_run, files, posts, step);
  // All ranks take from a collective before any goes on, so that they can replay side by side.
  while (!std::ranges::all_of(ranks, &RankReader::is_done)) {
    bool has_read = false;
    for (const bool of_takers : {false, true}) {
      for (RankReader& rank : ranks) has_read = rank.read_run(of_takers) || has_read;
    }
    for (RankReader& rank : ranks) has_read = has_read || rank.read_ahead();
    if (!has_read) std::ranges::find_if_not(ranks, &RankReader::is_done)->refuse();
  }
  for (RankReader& rank : ranks) rank.read_rest();
  return step;
}

}  // namespace

std::int64_t identity_of(const Json& data) {
  const std::string text = data.at("checksum").dump() + data.at("shape").dump() + data.at("dtype").dump();
  return static_cast<std::int64_t>(std::hash<std::string>()(text));
}

Steps read_turns(const std::vector<Json>& turns, const Inheritance& inheritance) {
  try {
    Files files;
    return {read_step(turns, inheritance.exact, false, files), read_step(turns, inheritance.as_run, true, files)};
  } catch (const Json::exception& error) {
    throw Error(detail::text("the adapter's message is not of this release: ", error.what()));
  } catch (const std::out_of_range& error) {
    throw Error(detail::text("the adapter's message refers to something that it lacks: ", error.what()));
  }
}

}  // namespace lockstep::parity::script
