#include "sides/script/shadow.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

constexpr int largest_whole_statistic = 4096;
/// All data is moved at least this far, so that a gradient which is truly zero shows its f64 noise.
constexpr double least_jitter = 0x1p-50;

Json encode(const Node& node, const std::vector<int>& places) {
  Json json{{"op", node.op                         ? node.op->name
                   : node.kind == Node::Kind::data ? "@data"
                                                   : stop_op},
            {"inputs", Json::array()}};
  for (const Value input : node.inputs) json["inputs"].push_back({places[input.node], input.output});
  if (node.kind == Node::Kind::data) json["data"] = payload_of(node).stored->description();
  if (!node.op) return json;
  json["call"] = payload_of(node).call;
  json["attributes"] = Json::object();
  for (const Attribute& attribute : node.op->attributes)
    std::visit([&](const auto& value) { json["attributes"][std::string(attribute.name)] = value; }, attribute.value);
  return json;
}

Sketch decode(const Json& json) {
  std::vector<double> values;
  for (const Json& value : json.at("values")) values.push_back(number_of(value));
  const auto extents = json.at("shape").get<std::vector<std::int64_t>>();
  return {Shape(std::span(extents).first(std::min<std::size_t>(extents.size(), Shape::max_rank))),
          number_of(json.at("sum")), number_of(json.at("squares")),
          from_values(values, {std::ssize(values)}, DType::f64)};
}

Summary summary_of(const Json& json) { return {true, json[0], json[1], json[2], json[3] != 0, json[4] != 0}; }

/// The places of `values` in the order in which an adapter answers.
std::vector<std::size_t> in_node_order(const std::vector<Value>& values) {
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t place) { return values[place].node; });
  return order;
}

}  // namespace

Tensor result_of(const Key& key, const std::vector<Sketch>& inputs) {
  if (key.path != regrouped_path) return inputs.front().values;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const Sketch& input : inputs) {
    count += static_cast<double>(input.shape.count());
    sum += input.sum;
    squares += input.squares;
  }
  count = std::max(count, 1.0);
  return from_values({sum / count, std::sqrt(squares / count)}, {2}, DType::f64);
}

Shadow::Reply Shadow::run(const Trace& trace, const Request& request) const {
  std::vector<bool> needed(trace.nodes.size());
  for (const Value value : request.sketched) needed[value.node] = true;
  for (const Value value : request.saved) needed[value.node] = true;
  for (int index = trace.size() - 1; index >= 0; --index) {
    for (const Value input : trace[index].inputs) needed[input.node] = needed[input.node] || needed[index];
  }
  Json nodes = Json::array();
  std::vector<int> places(needed.size(), none);
  std::vector<int> sent;
  for (int index = 0; index < trace.size(); ++index) {
    if (!needed[index]) continue;
    places[index] = static_cast<int>(sent.size());
    sent.push_back(index);
    nodes.push_back(encode(trace[index], places));
    if (!request.jitter || (trace[index].kind != Node::Kind::data && trace[index].uncertainty == 0)) continue;
    nodes.back()["jitter"] = {std::max(request.jitter->scale * trace[index].uncertainty, least_jitter),
                              request.jitter->seed * trace.size() + index};
  }
  for (std::size_t place = 0; place < request.sketched.size(); ++place) {
    const Value value = request.sketched[place];
    nodes[places[value.node]]["sketch"].push_back(
        {value.output, request.whole.contains(place) ? largest_whole_statistic : 0});
  }
  for (const Value value : request.saved) nodes[places[value.node]]["save"].push_back(value.output);

  detail::log_debug(detail::text("replaying ", sent.size(), " nodes in ", process_.launch().name));
  const Json answer = process_.replay({{"nodes", std::move(nodes)}, {"summaries", request.summaries}});
  if (answer.contains("failed")) {
    const Node& node = trace[sent.at(answer["failed"].at("node"))];
    const Lines& lines = site_of(node).lines;
    throw Error(detail::text(process_.launch().name, ": cannot replay ", node.op ? node.op->name : "data", " at ",
                             lines.empty() ? Source() : lines[0], ": ",
                             answer["failed"].at("reason").get<std::string>()));
  }
  Reply reply{std::vector<Sketch>(request.sketched.size()),
              {request.saved.size(), nullptr},
              std::vector<Summary>(needed.size())};
  auto sketch = answer.at("sketches").begin();
  for (const std::size_t place : in_node_order(request.sketched)) reply.sketches[place] = decode(*sketch++);
  auto saved = answer.at("saved").begin();
  for (const std::size_t place : in_node_order(request.saved))
    reply.saved[place] = std::make_shared<const Stored>(*saved++);
  for (std::size_t place = 0; place < answer.at("summaries").size(); ++place) {
    const Json& first = answer["summaries"][place][0];
    if (!first.is_null()) reply.summaries[sent[place]] = summary_of(first);
  }
  for (const Json& inner : answer.at("inner")) reply.inner.emplace_back(inner[0], summary_of(inner[1]));
  for (const std::size_t place : answer.at("rounded")) reply.rounded.push_back(sent.at(place));
  return reply;
}

Summarised Shadow::results(const Trace& trace, Request request) const {
  for (const Node& node : trace.nodes) {
    if (node.kind != Node::Kind::result) continue;
    if (node.in(Group::state)) request.whole.insert(request.sketched.size());
    request.sketched.insert(request.sketched.end(), node.inputs.begin(), node.inputs.end());
  }
  Reply reply = run(trace, request);
  Summarised found{.summaries = std::move(reply.summaries), .inner = std::move(reply.inner)};
  auto sketch = reply.sketches.begin();
  for (const Node& node : trace.nodes) {
    if (node.kind != Node::Kind::result) continue;
    found.results.emplace(*node.key, result_of(*node.key, {sketch, sketch + std::ssize(node.inputs)}));
    sketch += std::ssize(node.inputs);
  }
  return found;
}

Values Shadow::replay(const Trace& trace, const ReplayRequest& request) const {
  const auto* jitter = std::get_if<Jitter>(&request.disturbance);
  return results(trace, {.jitter = jitter != nullptr ? std::optional(*jitter) : std::nullopt}).results;
}

Summarised Shadow::summarise(const Trace& trace) const { return results(trace, {.summaries = true}); }

}  // namespace lockstep::parity::script
