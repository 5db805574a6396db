#include "sides/script/shadow.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

/// All data is moved at least this far, so that a gradient which is truly zero shows its f64 noise.
constexpr double least_jitter = 0x1p-50;
/// Moving larger data too would add nothing to that but time.
constexpr std::int64_t most_least_jittered = 1 << 16;

/// Ranks share a replay whose data has more elements. One alone is quicker at a smaller one.
constexpr std::int64_t most_for_one_rank = 1 << 22;

/// The part of a trace that a request needs, as an adapter takes it.
class Encoder {
 public:
  Encoder(const Trace& trace, const Shadow::Request& request)
      : trace_(trace), request_(request), places_(trace.nodes.size(), none) {
    std::vector<bool> needed(trace.nodes.size());
    for (const std::vector<Value>* values : {&request.sketched, &request.saved, &request.rows, &request.movements}) {
      for (const Value value : *values) needed[value.node] = true;
    }
    for (const auto& [value, format] : request.damaged) needed[value.node] = true;
    for (int index = trace.size() - 1; index >= 0; --index) {
      if (!needed[index]) continue;
      for (const Value input : trace[index].inputs) {
        if (taken_for(input, trace[index]) == input) needed[input.node] = true;
      }
    }
    for (int index = 0; index < trace.size(); ++index) {
      if (needed[index]) add(index);
    }
  }

  Json message() && {
    Json json{{"wide", request_.in_f64},
              {"twin", request_.twin.has_value()},
              {"summaries", request_.summaries},
              {"keeps_shapes", request_.keeps_shapes}};
    for (const Value value : request_.sketched) json["sketches"].push_back(ask(value, nullptr));
    for (const Value value : request_.rows) json["rows"].push_back(ask(value, nullptr));
    for (const Value value : request_.saved) json["saved"].push_back(ask(value, nullptr));
    for (const auto& [value, format] : request_.damaged) json["damage"].push_back(ask(value, format));
    json["is_large"] = elements_ > most_for_one_rank;
    json["nodes"] = std::move(nodes_);
    return json;
  }

  /// The trace's number of each node that is sent.
  std::vector<int> sent;

 private:
  Json ask(Value value, Json detail) const {
    return Json::array({places_[value.node], value.output, std::move(detail)});
  }

  Value taken_for(Value input, const Node& user) const {
    const auto given = request_.given.find(input);
    return given == request_.given.end() || (user.op && user.op->name == movement_op) ? input : given->second;
  }

  void add(int index) {
    if (places_[index] != none) return;
    const Node& node = trace_[index];
    const bool is_data = node.kind == Node::Kind::data;
    Json json{{"op", node.op ? node.op->name : is_data ? "@data" : stop_op}, {"inputs", Json::array()}};
    for (const Value input : node.inputs) {
      const Value taken = taken_for(input, node);
      add(taken.node);
      json["inputs"].push_back({places_[taken.node], taken.output});
    }
    if (is_data) json["data"] = payload_of(node).stored->description();
    if (node.payload && payload_of(node).rank > 0) json["rank"] = payload_of(node).rank;
    elements_ += is_data ? node.shape.count() : 0;
    if (node.op) {
      json["call"] = payload_of(node).call;
      json["attributes"] = Json::object();
      for (const auto& [name, value] : node.op->attributes)
        std::visit([&, key = name](const auto& held) { json["attributes"][std::string(key)] = held; }, value);
    }
    if (request_.jitter && ((is_data && node.shape.count() < most_least_jittered) || node.uncertainty > 0))
      json["jitter"] = {std::max(node.uncertainty, least_jitter), request_.jitter->seed * trace_.size() + index};
    if (request_.twin && request_.twin->narrow[index]) json["narrow"] = true;
    if (request_.twin && request_.twin->free[index]) json["free"] = true;
    places_[index] = static_cast<int>(sent.size());
    sent.push_back(index);
    nodes_.push_back(std::move(json));
  }

  const Trace& trace_;
  const Shadow::Request& request_;
  std::vector<int> places_;
  Json nodes_ = Json::array();
  std::int64_t elements_ = 0;
};

Summary summary_of(const Json& json) { return {true, json[0], json[1], json[2], json[3] != 0, json[4] != 0}; }

}  // namespace

Movement& Movement::operator+=(const Movement& other) {
  for (double Movement::* sum :
       {&Movement::along, &Movement::meant, &Movement::made, &Movement::start, &Movement::moving, &Movement::stuck})
    this->*sum += other.*sum;
  return *this;
}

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
  Encoder encoder(trace, request);
  const std::vector<int> sent = encoder.sent;
  detail::log_debug(detail::text("replaying ", sent.size(), " nodes in ", name_));
  Json answer;
  try {
    if (!failure_) answer = channel_.replay(std::move(encoder).message());
  } catch (const Error& error) {
    failure_ = error;
  }
  if (failure_) throw Error(*failure_);
  if (answer.contains("failed")) {
    const Node& node = trace[sent.at(answer["failed"].at("node"))];
    throw Error(detail::text(name_, ": cannot replay ", node.op ? node.op->name : "data", " at ",
                             innermost(site_of(node).lines), ": ", answer["failed"].at("reason").get<std::string>()));
  }
  Reply reply{.summaries = std::vector<Summary>(trace.nodes.size())};
  for (const Json& sketch : answer.at("sketches")) reply.sketches.push_back(sketch_of(sketch));
  for (const Json& rows : answer.at("rows")) reply.rows.push_back(rows_of(rows));
  for (const Json& saved : answer.at("saved")) reply.saved.push_back(std::make_shared<const Stored>(saved));
  for (const Json& sums : answer.at("progress")) {
    reply.movements.push_back({number_of(sums.at("along")), number_of(sums.at("meant")), number_of(sums.at("made")),
                               number_of(sums.at("start")), sums.at("moving"), sums.at("stuck")});
  }
  for (const Json& damage : answer.at("damage")) {
    reply.damage.push_back({damage.at("error"), damage.at("size"), damage.value("flushed", 0.0),
                            damage.value("overflowed", 0.0), damage.value("least_merged", 0.0)});
  }
  for (std::size_t place = 0; place < answer.at("summaries").size(); ++place) {
    const Json& summary = answer["summaries"][place];
    if (!summary.is_null()) reply.summaries[sent.at(place)] = summary_of(summary);
  }
  for (const Json& inner : answer.at("inner")) reply.inner.emplace_back(inner[0], summary_of(inner[1]));
  for (const std::size_t place : answer.at("rounded")) reply.rounded.push_back(sent.at(place));
  return reply;
}

Summarised Shadow::results(const Trace& trace, Request request) const {
  for (const Node& node : trace.nodes) {
    if (node.kind != Node::Kind::result) continue;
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
