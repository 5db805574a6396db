#include "diagnosis/script/excerpt.hpp"

#include <algorithm>
#include <cmath>

#include "diagnosis/changes.hpp"

namespace lockstep::parity::script {
namespace {

/// In ops on small tensors, of which a replay runs some ten thousand in a second.
constexpr double most_work = 100'000;
constexpr double elements_per_op = 5'000;
constexpr double ops_per_replay = 10;

Node as_data(const Node& node, std::shared_ptr<const Stored> stored) {
  Payload payload = payload_of(node);
  payload.stored = std::move(stored);
  payload.is_view = false;
  return {.kind = Node::Kind::data, .shape = node.shape, .payload = std::make_shared<const Payload>(payload)};
}

}  // namespace

Excerpt::Excerpt(const Shadow& shadow, const Both<const Trace*>& traces, const Both<std::vector<int>>& nodes)
    : shadow_(shadow) {
  const auto add = [&](Which side, int index, Node node, bool is_own) {
    places_[side][index] = trace_.size();
    trace_.nodes.push_back(std::move(node));
    origins_.push_back({side, index});
    is_own_.push_back(is_own);
  };
  for (const Which side : both_sides) {
    const Trace& trace = *traces[side];
    std::set<Value> taken;
    for (const int node : nodes[side]) {
      for (const Value input : trace[node].inputs) {
        if (!std::ranges::binary_search(nodes[side], input.node)) taken.insert(input);
      }
    }
    const Shadow::Reply reply = shadow.run(trace, {.saved = {taken.begin(), taken.end()}});
    auto stored = reply.saved.begin();
    for (const Value value : taken) add(side, value.node, as_data(trace[value.node], *stored++), false);
    for (const int index : nodes[side]) {
      Node node = trace[index];
      for (Value& input : node.inputs) input.node = places_[side].at(input.node);
      add(side, index, std::move(node), true);
    }
  }
}

int Excerpt::place_of(Which side, int node) const {
  const auto found = places_[side].find(node);
  return found == places_[side].end() ? none : found->second;
}

bool Excerpt::is_spent() const { return work_ > most_work; }

std::optional<std::vector<Sketch>> Excerpt::sketch(const std::vector<int>& nodes, const Variation& variation) {
  std::optional<Shadow::Reply> reply = run(nodes, variation, &Shadow::Request::sketched);
  return reply ? std::optional(std::move(reply->sketches)) : std::nullopt;
}

std::optional<std::vector<Rows>> Excerpt::rows(const std::vector<int>& nodes, const Variation& variation) {
  std::optional<Shadow::Reply> reply = run(nodes, variation, &Shadow::Request::rows);
  return reply ? std::optional(std::move(reply->rows)) : std::nullopt;
}

std::optional<Shadow::Reply> Excerpt::run(const std::vector<int>& nodes, const Variation& variation,
                                          std::vector<Value> Shadow::Request::* asked) {
  if (is_spent()) return std::nullopt;
  Trace all = trace_;
  try {
    if (variation) variation(all);
    for (const int node : nodes) all.nodes.push_back({.kind = Node::Kind::result, .inputs = {{node}}});
    const Trace trace = in_flow_order(std::move(all.nodes));
    Shadow::Request request{.keeps_shapes = true};
    work_ += ops_per_replay;
    for (const Node& node : trace.nodes) {
      if (node.kind == Node::Kind::result) (request.*asked).push_back(node.inputs[0]);
      work_ += 1 + static_cast<double>(node.shape.count()) / elements_per_op;
    }
    return shadow_.run(trace, request);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Node Excerpt::saved(int node) const { return as_data(trace_[node], shadow_.run(trace_, {.saved = {{node}}}).saved[0]); }

void pass_on(Trace& trace, int node, Value value) {
  trace.nodes[node] = {.kind = Node::Kind::read, .inputs = {value}, .payload = trace[node].payload};
}

double gap_between(const Sketch& one, const Sketch& other, bool in_order) {
  if (one.shape.count() != other.shape.count() || !(one.squares > 0) || !std::isfinite(one.squares + other.squares))
    return INFINITY;
  const double of_sums =
      std::max(std::abs(one.squares - other.squares) / (2 * one.squares),
               std::abs(one.sum - other.sum) / std::sqrt(one.squares * static_cast<double>(one.shape.count())));
  if (!in_order || one.values.shape() != other.values.shape()) return of_sums;
  return std::max(of_sums, distance(one.values, other.values).rms / root_mean_square(one.values));
}

}  // namespace lockstep::parity::script
