#include <algorithm>
#include <unordered_map>

#include "lockstep/detail/tensor_data.hpp"
#include "sides/program/unroll.hpp"

namespace lockstep::parity {
namespace {

using Kind = Node::Kind;

/// Inlines the steps of a turn, and ties each read to the write that it sees.
class Flattener {
 public:
  /// Without `decisions`, loops go as they did.
  Flattener(const TurnLog& turn, const Values& before, const std::vector<Decision>* decisions)
      : turn_(turn), before_(before), decisions_(decisions) {}

  bool has_loops() const { return steps_with_loops_ > 0; }

  Trace flatten() {
    inline_log(*turn_.log, {.kind = Kind::step, .step_name = "train"});
    for (const auto& variable : turn_.variables) {
      const Value last = version_of(variable);
      add({.kind = Kind::result,
           .inputs = {last},
           .place = flat_[last.node].place,
           .variable = variable,
           .key = variable->key});
    }
    flat_.frozen = turn_.frozen;
    return std::move(flat_);
  }

 private:
  Value add(Node node) {
    flat_.nodes.push_back(std::move(node));
    return {flat_.size() - 1};
  }

  /// The last write, or else the value that the turn found.
  Value version_of(const std::shared_ptr<const VariableInfo>& variable) {
    const auto [place, first] = versions_.try_emplace(variable->key);
    if (!first) return place->second;
    const Tensor& value = before_.at(variable->key);
    return place->second = add(
               {.kind = Kind::data, .shape = value.shape(), .variable = variable, .key = variable->key, .data = value});
  }

  /// Data needs no boundary, unless it is passed twice and so must be two tensors to `grad`.
  std::vector<Value> enter(const Node& call) {
    std::vector<Value> arguments;
    for (const Value value : call.inputs) {
      const bool plain = flat_[value.node].kind == Kind::data && std::ranges::count(arguments, value) == 0;
      arguments.push_back(plain ? value : boundary(value, call));
    }
    return arguments;
  }

  Value boundary(Value value, const Node& at) {
    return add({.kind = Kind::boundary,
                .inputs = {value},
                .shape = value.output == 0 ? flat_[value.node].shape : Shape(),
                .place = flat_[value.node].place,
                .step_name = at.step_name});
  }

  /// The logger has seen to it that no write lies between the node and its rule's reads.
  void add_reads_of_rule(Node& node) {
    for (Node read : logged_op(node).rule->nodes) {
      if (read.kind != Kind::read) continue;
      read.call = node.call;
      read.step_name = node.step_name;
      read.reused = node.reused;
      node.inputs.push_back(add_logged(std::move(read)));
    }
  }

  /// A deep model has few distinct ops.
  std::shared_ptr<const OpInfo> shared_info_of(const LoggedOp& logged) {
    if (logged.rule != nullptr) return info_of(logged);
    std::string key;
    logged.op.append_key(key);
    std::shared_ptr<const OpInfo>& info = infos_[key];
    if (info == nullptr) info = info_of(logged);
    return info;
  }

  Value add_logged(Node node) {
    if (node.kind == Kind::op) node.op = shared_info_of(logged_op(node));
    if (node.has_rule()) add_reads_of_rule(node);
    if (node.kind == Kind::read) node.inputs = {version_of(node.variable)};
    if (node.kind == Kind::receive) {
      node.key = gradient_key(node.variable->key, ++updates_[node.variable->key]);
      Node result = node;
      result.kind = Kind::result;
      add(std::move(result));
    }
    const Value value = add(std::move(node));
    if (flat_[value.node].kind == Kind::write) versions_[flat_[value.node].variable->key] = value;
    return value;
  }

  std::vector<Value> inline_step(const Node& call) {
    const Log& log = logged_step(call);
    if (log.as_logged == nullptr) return inline_log(log, call);
    const std::string prefix = std::to_string(steps_with_loops_++);
    const Log steered = decisions_ == nullptr ? Log() : unrolled_as_told(log, *decisions_, prefix);
    const Log& taken = decisions_ == nullptr ? log : steered;
    for (Decision decision : taken.decisions) {
      decision.path.insert(0, prefix);
      decision.step_name = call.step_name;
      flat_.decisions.push_back(std::move(decision));
    }
    return inline_log(taken, call);
  }

  /// Returns the log's results. Recursion is one level deep, since steps within steps are not logged apart.
  std::vector<Value> inline_log(const Log& log, const Node& call) {
    // Where each node went: one value that stands for all its outputs, or for steps and arguments one per output.
    std::vector<std::vector<Value>> places;
    const auto moved = [&](Value value) {
      const Kind kind = log.nodes[value.node].kind;
      if (kind == Kind::step || kind == Kind::argument) return places[value.node][value.output];
      return kind == Kind::data ? places[value.node][0] : Value{places[value.node][0].node, value.output};
    };
    const auto first_call = static_cast<int>(flat_.calls.size());
    const auto moved_call = [&](int index) { return index == none ? none : index + first_call; };
    flat_.calls.insert(flat_.calls.end(), log.calls.begin(), log.calls.end());

    for (Node node : log.nodes) {
      for (Value& input : node.inputs) input = moved(input);
      node.call = moved_call(node.call);
      if (node.kind == Kind::step) {
        places.push_back(inline_step(node));
      } else if (node.kind == Kind::argument) {
        places.push_back(enter(call));
      } else if (const auto made = node.kind == Kind::data ? seen_.find(detail::identity(node.data)) : seen_.end();
                 made != seen_.end()) {
        places.push_back({made->second});
      } else {
        node.step_name = call.step_name;
        node.reused = call.reused;
        const std::uint64_t batch_tensor = node.kind == Kind::data && node.key ? detail::identity(node.data) : 0;
        places.push_back({add_logged(std::move(node))});
        if (batch_tensor != 0) seen_.emplace(batch_tensor, places.back()[0]);
      }
    }
    for (std::size_t index = 0; index < log.calls.size(); ++index) {
      LayerCall& layer = flat_.calls[first_call + index];
      layer.parent = moved_call(layer.parent);
      if (layer.input.node != none) layer.input = moved(layer.input);
    }
    std::vector<Value> results = log.results;
    std::ranges::transform(results, results.begin(), moved);
    return results;
  }

  const TurnLog& turn_;
  const Values& before_;
  const std::vector<Decision>* decisions_;
  int steps_with_loops_ = 0;
  Trace flat_;
  std::unordered_map<std::string, std::shared_ptr<const OpInfo>> infos_;
  std::map<Key, Value> versions_;
  std::map<Key, int> updates_;
  /// The batch's tensors, which a step may capture instead of taking them as arguments.
  std::unordered_map<std::uint64_t, Value> seen_;
};

/// A node without a line of the user's takes that of the op that uses it, or else that of the call around it.
void keep_users_lines(Trace& trace) {
  for (LayerCall& call : trace.calls) {
    if (!call.source && call.parent != none) call.source = trace.calls[call.parent].source;
  }
  for (auto node = trace.nodes.rbegin(); node != trace.nodes.rend(); ++node) {
    if (!node->place.source && node->call != none) node->place.source = trace.calls[node->call].source;
    for (const Value input : node->inputs) {
      Node& earlier = trace.nodes[input.node];
      if (!earlier.place.source && (earlier.kind != Kind::op || earlier.call == node->call))
        earlier.place.source = node->place.source;
    }
  }
}

Trace flatten_with(const TurnLog& turn, const Values& before, const std::vector<Decision>* decisions) {
  Flattener flattener(turn, before, decisions);
  Trace trace = flattener.flatten();
  keep_users_lines(trace);
  mark_unused(trace);
  if (flattener.has_loops())
    trace.steered = [turn, before](const std::vector<Decision>& told) { return flatten_with(turn, before, &told); };
  return trace;
}

}  // namespace

Trace flatten(const TurnLog& turn, const Values& before) { return flatten_with(turn, before, nullptr); }

}  // namespace lockstep::parity
