#pragma once

#include <bit>
#include <cmath>
#include <numeric>

#include "sides/script/channel.hpp"

// A whole adapter for a framework of vectors, with one script, so that the checker of scripts runs without Python.
namespace lockstep::parity::script {

struct ToyOptions {
  double rate = 0.125;
  double loss_weight = 1;
  /// What the backward pass takes the derivative of `x * x` to be, over x.
  double slope = 2;
  /// Writes the residual as `-(y - w x)`.
  bool rewritten = false;
  std::string weight_format = "float32";
  /// What something unseen multiplies the real gradient by.
  double spoiled = 1;
  int steps = 9;
};

/// Fits `w * x` to `y` by gradient descent. Tensors travel inside their descriptions.
class ToyScript final : public Channel {
 public:
  explicit ToyScript(ToyOptions options) : options_(std::move(options)) {}

  std::vector<Json> next_turn(const Order& order) override {
    const bool tail = order.tail;
    if (step_ == options_.steps) return {};
    nodes_ = Json::array();
    if (step_++ == 0) weight_ = data({0.5, -1.25, 2, 0.75}, 1, options_.weight_format);
    if (step_ > 1) nodes_.push_back(carried_);
    Json turn{
        {"protocol", 4},
        {"tail", tail},
        {"digest", {{"tokens", Json::array()}, {"losses", Json::array()}, {"settings", Json::array()}, {"bits", 0}}},
        {"framework", "Toy"},
        {"rank", 0},
        {"exported", false},
        {"unseeded", Json::array()},
        {"layers", Json::object()},
        {"updates", Json::array()},
        {"optimizers", Json::array()}};
    if (!tail) train(turn);
    if (!tail) turn["digest"]["losses"].push_back(turn["losses"][0]["real"]);
    turn["variables"] = {{{"name", "w"}, {"role", "parameter"}, {"changed", !tail}, {"value", weight_}}};
    turn["alive"] = Json::array({weight_});
    for (int line = 0; line <= update_line; ++line) {
      turn["sites"].push_back({{"lines", {"toy.py:" + std::to_string(line)}},
                               {"stage", line == update_line     ? "update"
                                         : line == backward_line ? "backward"
                                                                 : "forward"}});
    }
    turn["nodes"] = nodes_;
    return {turn};
  }

  Json replay(const Json& request) override {
    std::vector<Vector> exact;
    std::vector<Vector> twins;
    Json reply;
    for (const char* list : {"sketches", "rows", "saved", "progress", "damage", "summaries", "inner", "rounded"})
      reply[list] = Json::array();
    for (const Json& node : request.at("nodes")) {
      exact.push_back(compute(node, exact, !request.at("wide")));
      twins.push_back(compute(node, twins, node.contains("narrow")));
      for (std::size_t place = 0; node.contains("jitter") && place < exact.back().size(); ++place)
        exact.back()[place] *= 1 + node["jitter"][0].get<double>() * direction(place, node["jitter"][1]);
      if (node["op"] == "@progress") reply["progress"].push_back(progress(node["inputs"], exact));
      const Vector& made = exact.back();
      double projection = 0;
      for (std::size_t place = 0; place < made.size(); ++place) projection += made[place] * direction(place, 0);
      if (request.at("summaries")) reply["summaries"].push_back({sum(made), dot(made, made), projection, 1, 0});
    }
    for (const Json& asked : request.value("sketches", Json::array())) {
      const Vector& made = exact.at(asked[0]);
      reply["sketches"].push_back(
          {{"shape", {made.size()}}, {"sum", sum(made)}, {"squares", dot(made, made)}, {"values", made}});
    }
    for (const Json& asked : request.value("saved", Json::array()))
      reply["saved"].push_back(description(exact.at(asked[0]), "float64"));
    for (const Json& asked : request.value("damage", Json::array())) {
      const Vector& own = exact.at(asked[0]);
      const Vector error = minus(asked[2].is_null() ? twins.at(asked[0]) : rounded(own, asked[2]), own);
      reply["damage"].push_back({{"error", std::sqrt(dot(error, error))}, {"size", std::sqrt(dot(own, own))}});
    }
    return reply;
  }

 private:
  using Vector = std::vector<double>;
  static constexpr int backward_line = 6;
  static constexpr int update_line = 7;

  static double sum(const Vector& values) { return std::accumulate(values.begin(), values.end(), 0.0); }
  static double dot(const Vector& one, const Vector& other) {
    return std::inner_product(one.begin(), one.end(), other.begin(), 0.0);
  }
  static Vector minus(Vector one, const Vector& other) {
    std::ranges::transform(one, other, one.begin(), std::minus());
    return one;
  }
  static double direction(std::size_t place, std::int64_t seed) {
    return std::sin(1.7 * static_cast<double>(place) + 0.9 * static_cast<double>(seed % 1000) + 0.3);
  }

  static Vector rounded(Vector values, const std::string& format) {
    for (double& value : values) {
      const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
      value = std::bit_cast<float>(format == "bfloat16" ? (bits + 0x8000U) & 0xffff0000U : bits);
    }
    return values;
  }

  static Json description(const Vector& values, const std::string& format) {
    return {{"file", Json(values).dump() + format},
            {"shape", {values.size()}},
            {"dtype", format},
            {"checksum", Json(values).dump()},
            {"values", values}};
  }

  static Json progress(const Json& inputs, const std::vector<Vector>& values) {
    const Vector& start = values.at(inputs[0][0]);
    const Vector made = minus(values.at(inputs[1][0]), start);
    const Vector meant = minus(values.at(inputs[2][0]), start);
    return {{"along", dot(made, meant)},  {"meant", dot(meant, meant)}, {"made", dot(made, made)},
            {"start", dot(start, start)}, {"moving", meant.size()},     {"stuck", std::ranges::count(made, 0.0)}};
  }

  static Vector compute(const Json& node, const std::vector<Vector>& values, bool narrow) {
    if (node.contains("data")) return node["data"]["values"];
    const std::string op = node["op"];
    const Json attributes = node.value("attributes", Json::object());
    if (op == "full") return {attributes["value"].get<double>()};
    Vector result = values.at(node["inputs"].front()[0]);
    const Vector& other = values.at(node["inputs"].back()[0]);
    for (std::size_t place = 0; place < result.size(); ++place) {
      if (op == "mul") result[place] *= other[place % other.size()];
      if (op == "sub") result[place] -= attributes["alpha"].get<double>() * other[place];
      if (op == "scale" || op == "@scale") result[place] *= attributes["factor"].get<double>();
      if (op == "@slope") result[place] *= direction(place, attributes["seed"]);
      if (op == "@nudge") result[place] += attributes["step"].get<double>() * direction(place, attributes["seed"]);
    }
    if (op == "sum") result = {sum(result)};
    return narrow && !op.starts_with('@') ? rounded(result, node["call"]["format"]) : result;
  }

  /// Runs a node for real, and returns its value.
  Json add(Json node, int line, const std::string& format) {
    node.update({{"number", real_.size()}, {"site", line}, {"call", {{"format", format}}}});
    real_.push_back(compute(node, real_, true));
    node["outputs"] = Json::array({Json::array({{real_.back().size()}, format})});
    nodes_.push_back(node);
    return {real_.size() - 1, 0};
  }

  Json data(const Vector& values, int line, const std::string& format = "float32") {
    return add({{"op", "@data"},
                {"inputs", Json::array()},
                {"data", description(rounded(values, format), format)},
                {"origin", {{"what", "data"}}}},
               line, format);
  }

  Json op(const char* name, const std::vector<Json>& inputs, int line, const Json& attributes = Json::object(),
          const std::string& format = "float32") {
    return add({{"op", name}, {"inputs", inputs}, {"attributes", attributes}}, line, format);
  }

  void observe_last(const std::string& format) { nodes_.back()["observed"]["0"] = description(real_.back(), format); }

  void train(Json& turn) {
    const Json x = data({1.1, 0.3 * step_, -0.7, 0.9}, 2);
    const Json y = data({0.2, 1.3, -0.4 * step_, 0.1}, 3);
    const Json product = op("mul", {weight_, x}, 4);
    const Json residual = options_.rewritten
                              ? op("scale", {op("sub", {y, product}, 4, {{"alpha", 1.0}})}, 4, {{"factor", -1.0}})
                              : op("sub", {product, y}, 4, {{"alpha", 1.0}});
    const Json loss =
        op("scale", {op("sum", {op("mul", {residual, residual}, 5)}, 5)}, 5, {{"factor", options_.loss_weight}});
    const double real_loss = real_.back()[0];
    const Json seed = op("full", {}, backward_line, {{"value", 1.0}});
    const Json weighted = op("scale", {seed}, backward_line, {{"factor", options_.loss_weight}});
    const Json inner =
        op("scale", {op("mul", {residual, weighted}, backward_line)}, backward_line, {{"factor", options_.slope}});
    const Json gradient = op("mul", {inner, x}, backward_line);
    for (double& value : real_.back()) value *= options_.spoiled;
    observe_last("float32");
    const Json before = weight_;
    weight_ = op("sub", {before, gradient}, update_line, {{"alpha", options_.rate}}, options_.weight_format);
    observe_last(options_.weight_format);
    carried_ = nodes_.back();
    carried_.update({{"inputs", Json::array()}, {"carried", true}});

    turn["losses"] = {{{"value", loss},
                       {"root", loss},
                       {"seed", seed},
                       {"real", real_loss},
                       {"site", backward_line},
                       {"gradients",
                        {{{"of", before}, {"gradient", gradient}, {"leaf", true}},
                         {{"of", residual}, {"gradient", inner}, {"leaf", false}}}}}};
    const Json parameter{{"name", "w"},
                         {"before", before},
                         {"gradient", gradient},
                         {"slots", Json::object()},
                         {"settings", {{"lr", Json(options_.rate).dump()}}}};
    turn["updates"] = {{{"class", "Descent"},
                        {"site", update_line},
                        {"count", step_},
                        {"made", {"toy.py:1"}},
                        {"checksum", std::hash<std::string>()(Json(real_.back()).dump())},
                        {"parameters", Json::array({parameter})}}};
    turn["optimizers"] = {{{"made", {"toy.py:1"}}, {"updates", step_}}};
  }

  ToyOptions options_;
  int step_ = 0;
  std::vector<Vector> real_;
  Json nodes_;
  Json weight_;
  Json carried_;
};

}  // namespace lockstep::parity::script
