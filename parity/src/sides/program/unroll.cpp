#include "sides/program/unroll.hpp"

#include <algorithm>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::parity {
namespace {

using detail::Rounds;
using Kind = Node::Kind;
using ValueList = std::vector<Value>;

/// Appends the ops of library functions to a log, without running them.
class Scribe final : public detail::StackedExecutor {
 public:
  Scribe(Log& log, Node pattern) : log_(log), pattern_(std::move(pattern)) {}

  Tensor tensor_for(Value value, const Type& type) {
    Tensor tensor = detail::make_tensor(type, nullptr, 0);
    detail::data_of(tensor).symbol = static_cast<std::int32_t>(values_.size());
    values_.push_back(value);
    return tensor;
  }
  Value value_of(const Tensor& tensor) const { return values_[detail::data_of(tensor).symbol]; }

  Tensors apply(const detail::Op& op, detail::TensorSpan inputs, detail::TypeSpan outputs) override {
    Node& node = log_.nodes.emplace_back(pattern_);
    node.payload = payload_for(op);
    node.shape = outputs[0].shape;
    node.dtype = outputs[0].dtype;
    for (const Tensor& input : inputs) node.inputs.push_back(value_of(input));
    Tensors results;
    for (const Type& type : outputs)
      results.push_back(tensor_for({log_.size() - 1, static_cast<int>(results.size())}, type));
    return results;
  }

 private:
  Log& log_;
  Node pattern_;
  ValueList values_;
};

class Unroller {
 public:
  /// Gives the logged round that stands for the next one of a loop, or null after its last.
  using NextRound =
      std::function<const LoggedLoop::Round*(const LoggedLoop& loop, const std::string& path, std::size_t done)>;

  Unroller(const Log& log, NextRound next_round, std::optional<std::string> prefix_of_tests)
      : log_(log),
        next_round_(std::move(next_round)),
        prefix_of_tests_(std::move(prefix_of_tests)),
        places_(log.nodes.size()),
        calls_(log.calls.size(), none) {
    for (const Node& node : log.nodes) {
      if (node.kind == Kind::sweep)
        sources_.insert(node.inputs.begin() + static_cast<std::ptrdiff_t>(node.targets + node.seeds),
                        node.inputs.end());
    }
  }

  Log unroll() {
    copy({{0, 0}, {log_.size(), static_cast<int>(log_.calls.size())}}, "", {});
    flat_.results = moved(log_.results);
    return std::move(flat_);
  }

 private:
  /// An edge of a loop has a value for each output. Any other node has one that stands for all.
  Value moved(Value value) {
    if (places_[value.node].empty()) copy_node(value.node, {});
    const ValueList& place = places_[value.node];
    return is_edge(value.node) ? place.at(value.output) : Value{place[0].node, value.output};
  }
  ValueList moved(ValueList values) {
    for (Value& value : values) value = moved(value);
    return values;
  }
  bool is_edge(int node) const { return node != 0 && log_[node].kind == Kind::argument; }
  int moved_call(int call) const { return call == none ? none : calls_[call]; }

  void copy_node(int index, const LoopRound& round) {
    if (is_edge(index)) throw Error("the step uses a value of a round that has not run");
    Node node = log_[index];
    node.inputs = moved(node.inputs);
    node.call = moved_call(node.call);
    node.place.round = round;
    flat_.nodes.push_back(std::move(node));
    places_[index] = {{flat_.size() - 1}};
  }

  void copy(const LoggedLoop::Span& span, const std::string& path, const LoopRound& round) {
    std::map<std::string, int> earlier;
    auto [node, call] = span.begin;
    while (node < span.end.node || call < span.end.call) {
      const auto loop = log_.loops.find(node);
      const bool at_loop = loop != log_.loops.end() && node < span.end.node;
      if (call < (at_loop ? loop->second.span.begin.call : span.end.call) && log_.call_starts[call] <= node) {
        LayerCall layer = log_.calls[call];
        layer.parent = moved_call(layer.parent);
        if (layer.input.node != none) layer.input = moved(layer.input);
        calls_[call++] = static_cast<int>(flat_.calls.size());
        flat_.calls.push_back(layer);
      } else if (at_loop) {
        const std::string name =
            detail::text(log_[node].place.function, ' ', static_cast<int>(loop->second.rounds.kind));
        unroll_loop(loop->second, detail::text(path, '/', name, ' ', earlier[name]++), round);
        node = loop->second.span.end.node;
        call = loop->second.span.end.call;
      } else if (!log_.captured.contains(node++)) {
        copy_node(node - 1, round);
      }
    }
  }

  /// Ops of the loop's own, at its line.
  template <class Work>
  ValueList add_ops(const LoggedLoop& loop, const LoopRound& round, const ValueList& values, const Type& type,
                    const Work& work) {
    const Node& edge = log_[loop.span.begin.node];
    Node pattern{.kind = Kind::op, .place = edge.place, .call = moved_call(edge.call)};
    pattern.place.round = round;
    Scribe scribe(flat_, std::move(pattern));
    Tensors tensors;
    for (const Value value : values) tensors.push_back(scribe.tensor_for(value, type));
    ValueList results;
    for (const Tensor& result : work(tensors)) results.push_back(scribe.value_of(result));
    return results;
  }

  /// To `grad` what crosses an edge is a tensor of its own.
  void set_edge(const LoggedLoop& loop, int edge, ValueList values, const detail::Types& types,
                const LoopRound& round) {
    for (std::size_t output = 0; output < values.size(); ++output) {
      if (!sources_.contains({edge, static_cast<int>(output)})) continue;
      values[output] = add_ops(loop, round, {values[output]}, types[output],
                               [](const Tensors& x) { return Tensors{reshape(x[0], x[0].shape())}; })[0];
    }
    places_[edge] = std::move(values);
  }

  void add_test(Value condition, const std::string& path, std::size_t done) {
    if (!prefix_of_tests_) return;
    flat_.nodes.push_back({.kind = Kind::result,
                           .inputs = {condition},
                           .place = flat_[condition.node].place,
                           .key = test_key(*prefix_of_tests_ + path, static_cast<std::int64_t>(done))});
  }

  void unroll_loop(const LoggedLoop& loop, const std::string& path, const LoopRound& outer) {
    const auto [kind, count, axis, reverse] = loop.rounds;
    const Place& place = log_[loop.span.begin.node].place;
    std::vector<ValueList> slices;
    slices.reserve(loop.sequences.size());
    for (std::size_t sequence = 0; sequence < loop.sequences.size(); ++sequence) {
      slices.push_back(add_ops(loop, outer, {moved(loop.sequences[sequence])}, loop.sequence_types[sequence],
                               [&](const Tensors& x) { return unstack(x[0], loop.rounds.axis); }));
    }
    ValueList state = moved(loop.state);
    const std::size_t parts = loop.result_types.size() - loop.output_types.size();
    std::vector<ValueList> outputs(loop.output_types.size(), ValueList(count));
    if (kind == Rounds::Kind::branch) add_test(moved(loop.condition), path, 0);
    std::size_t done = 0;
    for (;; ++done) {
      if (kind == Rounds::Kind::repeat) add_test(state.back(), path, done);
      const LoggedLoop::Round* logged = next_round_(loop, path, done);
      if (logged == nullptr) break;
      const LoopRound round =
          kind == Rounds::Kind::branch ? outer : LoopRound{place.source, static_cast<std::int64_t>(done) + 1};
      const std::size_t position = reverse ? count - 1 - done : done;
      for (const ValueList& sequence : slices) state.push_back(sequence.at(position));
      set_edge(loop, logged->span.begin.node - 1, std::move(state), loop.given_types, round);
      copy(logged->span, detail::text(path, '/', done), round);
      state = moved(logged->state);
      for (std::size_t output = 0; output < outputs.size(); ++output)
        outputs[output].at(position) = moved(logged->outputs[output]);
    }
    if (!loop.has_ended) return;

    // What a branch that is not taken leaves open, the other branch gives.
    state.resize(parts);
    for (std::size_t output = 0; output < outputs.size(); ++output) {
      const Type& whole = loop.result_types[parts + output];
      state.push_back(add_ops(loop, outer, outputs[output], loop.output_types[output], [&](const Tensors& x) {
        return Tensors{x.empty() ? zeros(whole.shape, whole.dtype) : stack(x, loop.rounds.axis)};
      })[0]);
    }
    set_edge(loop, loop.span.end.node - 1, std::move(state), loop.result_types, outer);
    flat_.decisions.push_back({path, place, kind == Rounds::Kind::branch, static_cast<std::int64_t>(done)});
    flat_.decisions.back().place.round = outer;
    if (kind == Rounds::Kind::scan) flat_.decisions.back().scans_backwards = reverse;
  }

  const Log& log_;
  NextRound next_round_;
  std::optional<std::string> prefix_of_tests_;
  Log flat_;
  /// Where each node and call went the last time.
  std::vector<ValueList> places_;
  std::vector<int> calls_;
  /// What gradients are taken by.
  std::set<Value> sources_;
};

}  // namespace

std::shared_ptr<const Log> unrolled_as_run(const std::shared_ptr<const Log>& log, std::vector<int> rounds) {
  // A loop that threw has been undone.
  for (const auto& [start, loop] : log->loops) {
    const LoggedLoop::Span& span = loop.span;
    if (!loop.has_ended)
      std::erase_if(rounds, [&](int edge) { return span.begin.node <= edge && edge < span.end.node; });
  }
  auto next = rounds.begin();
  const auto next_round = [&](const LoggedLoop& loop, const std::string& /*path*/, std::size_t done) {
    const LoggedLoop::Round* round = loop.round_like(done);
    if (round == nullptr || next == rounds.end() || *next != round->span.begin.node - 1) return decltype(round)();
    ++next;
    return round;
  };
  Log flat = Unroller(*log, next_round, std::nullopt).unroll();
  flat.as_logged = log;
  return std::make_shared<const Log>(std::move(flat));
}

Log unrolled_as_told(const Log& as_run, const std::vector<Decision>& decisions, const std::string& prefix) {
  std::map<std::string, std::int64_t> counts;
  for (const Decision& told : decisions) counts.emplace(told.path, told.rounds);
  for (const Decision& own : as_run.decisions) counts.emplace(prefix + own.path, own.rounds);
  const auto next_round = [&](const LoggedLoop& loop, const std::string& path,
                              std::size_t done) -> const LoggedLoop::Round* {
    if (!loop.has_ended) return nullptr;
    const bool is_scan = loop.rounds.kind == Rounds::Kind::scan;
    const auto told = counts.find(prefix + path);
    if (!is_scan && told == counts.end()) throw Error("neither side has come to this branch or loop");
    if (static_cast<std::int64_t>(done) == (is_scan ? loop.rounds.count : told->second)) return nullptr;
    if (loop.logged.empty()) throw Error("the body reads values on the host, so its ops are known only where it ran");
    return loop.round_like(done);
  };
  return Unroller(*as_run.as_logged, next_round, prefix).unroll();
}

}  // namespace lockstep::parity
