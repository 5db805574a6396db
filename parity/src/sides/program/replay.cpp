#include "sides/program/replay.hpp"

#include "lockstep/detail/step_observer.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/step.hpp"
#include "sides/program/disturbance.hpp"
#include "sides/ranks/job.hpp"

namespace lockstep::parity {
namespace {

using detail::TensorSpan;
using Kind = Node::Kind;

Tensor as_constant(const Tensor& value, std::optional<DType> dtype) {
  return stop_gradient(dtype ? in_dtype(value, *dtype) : value);
}

class Intercepting final : public detail::StackedExecutor {
 public:
  explicit Intercepting(const Interceptor& intercept) : intercept_(intercept) {}

  Tensors apply(const detail::Op& op, TensorSpan inputs, detail::TypeSpan outputs) override {
    if (!intercept_ || busy_ || op.traits().view) return StackedExecutor::apply(op, inputs, outputs);
    const detail::Override<bool> busy(busy_, true);
    return intercept_(op, inputs);
  }

 private:
  const Interceptor& intercept_;
  bool busy_ = false;
};

class Player {
 public:
  Player(const Trace& trace, const ReplayRequest& request, const Hooks& hooks)
      : trace_(trace),
        request_(request),
        hooks_(hooks),
        values_(trace.nodes.size()),
        last_use_(values_.size(), none),
        next_result_(values_.size(), none) {
    for (int index = trace.size() - 1; index >= 0; --index) {
      const Node& node = trace[index];
      if (node.kind == Kind::result && (!request.wanted || request.wanted->contains(*node.key))) {
        // Taken as soon as its value is there, which can then be dropped.
        const int source = node.inputs[0].node;
        next_result_[index] = std::exchange(next_result_[source], index);
        last_use_[source] = std::max(last_use_[source], source);
      }
      if (last_use_[index] == none || given_for(node) != nullptr) continue;
      for (const Value input : node.inputs) last_use_[input.node] = std::max(last_use_[input.node], index);
      if (node.kind == Kind::gradient) {
        gradients_of_[node.inputs[0].node].push_back(index);
        variables_.try_emplace(node.variable->key);
      }
    }
  }

  Tensors play() {
    const Intercepting intercepting(hooks_.intercept);
    for (int index = 0; index < trace_.size(); ++index) {
      if (last_use_[index] == none) continue;
      const Node& node = trace_[index];
      const detail::Override<detail::Site> site(detail::context().site, site_of(node.place));
      const detail::Override<bool> pinned(detail::context().pinned, true);
      // A sweep has already given its gradient nodes their values.
      if (node.kind != Kind::gradient) values_[index] = run(index);
      take_results(index);
      if (last_use_[index] == index) values_[index].clear();
      for (const Value input : node.inputs) {
        if (last_use_[input.node] == index) values_[input.node].clear();
      }
    }
    return std::move(results_);
  }

  std::vector<Key> keys;

 private:
  const Tensor* given_for(const Node& node) const {
    const Tensor* given = node.kind == Kind::receive ? find(request_.gradients, *node.key) : nullptr;
    return given != nullptr && given->shape() == node.shape ? given : nullptr;
  }

  Tensors inputs_of(const Node& node) const {
    Tensors inputs;
    inputs.reserve(node.inputs.size());
    for (const Value input : node.inputs) {
      if (static_cast<std::size_t>(input.output) >= values_[input.node].size()) throw Error("an op lacks an output");
      inputs.push_back(values_[input.node][input.output]);
    }
    return inputs;
  }

  void take_results(int index) {
    for (int next = next_result_[index]; next != none; next = next_result_[next]) {
      const Node& result = trace_[next];
      const Tensor value = inputs_of(result).front();
      keys.push_back(*result.key);
      results_.push_back(stop_gradient(request_.whole ? value : sketch(value)));
    }
  }

  Tensors run(int index) {
    const Node& node = trace_[index];
    if (const Tensor* given = given_for(node)) return {as_constant(*given, request_.dtype.value_or(node.dtype))};
    Tensors inputs = inputs_of(node);
    switch (node.kind) {
      case Kind::data: return {as_constant(hooks_.data ? hooks_.data(node) : node.data, request_.dtype)};
      case Kind::op: return compute(node, inputs, request_.dtype);
      case Kind::read: return {read(node, inputs[0])};
      case Kind::sweep: return sweep(index, inputs);
      default: return {stop_gradient(inputs[0])};
    }
  }

  const Variable& variable_for(const Node& node, const Type& type) {
    Variable& variable = variables_[node.variable->key];
    if (!variable.defined()) {
      const detail::OutsideStep outside;
      variable = Variable(zeros(type.shape, type.dtype), node.variable->key.path);
    }
    return variable;
  }

  /// Through a variable, so that `grad` adds up its reads exactly as it did in the program.
  Tensor read(const Node& node, const Tensor& version) {
    // A disturbance tells weights and statistics from data by their variables.
    const bool disturbed = hooks_.data && node.variable->key.group != Group::opt;
    if (!disturbed && !variables_.contains(node.variable->key)) return stop_gradient(version);
    const Variable& variable = variable_for(node, version.type());
    std::uint64_t& held = versions_[node.variable->key];
    if (std::exchange(held, detail::identity(version)) != detail::identity(version)) variable.assign(version);
    return variable.value();
  }

  Tensors sweep(int index, TensorSpan inputs) {
    detail::GradientRequest request = request_of(trace_[index], inputs);
    const std::vector<int> wanted(gradients_of_[index].rbegin(), gradients_of_[index].rend());
    for (const int gradient : wanted) {
      const Node& of = trace_[gradient];
      request.variables.push_back(variable_for(of, {request_.dtype.value_or(of.dtype), of.shape}));
    }
    Tensors gradients = detail::differentiate(request);
    for (std::size_t place = 0; place < wanted.size(); ++place) {
      values_[wanted[place]] = {gradients[request.tensors.size() + place]};
    }
    gradients.resize(request.tensors.size());
    return gradients;
  }

  const Trace& trace_;
  const ReplayRequest& request_;
  const Hooks& hooks_;
  std::vector<Tensors> values_;
  /// `none` for a node that no wanted result needs.
  std::vector<int> last_use_;
  std::map<int, std::vector<int>> gradients_of_;
  /// The first result of each node, and the next of each result.
  std::vector<int> next_result_;
  /// From the start it has those that a gradient is taken of.
  std::map<Key, Variable> variables_;
  std::map<Key, std::uint64_t> versions_;
  Tensors results_;
};

/// That of its batch and variables.
DType dtype_of(const Trace& trace) {
  for (const Node& node : trace.nodes) {
    if (node.kind == Kind::data && node.key && is_floating(node.data.dtype())) return node.data.dtype();
  }
  return default_dtype();
}

}  // namespace

Tensors compute(const Node& node, TensorSpan inputs, std::optional<DType> dtype) {
  if (node.kind == Kind::data) return {as_constant(node.data, dtype)};
  const detail::Op op = op_of(node);
  return detail::bind_all(dtype ? in_dtype(op, *dtype) : op, inputs);
}

detail::GradientRequest request_of(const Node& node, TensorSpan inputs) {
  const auto part = [](TensorSpan tensors) { return Tensors(tensors.begin(), tensors.end()); };
  return {.targets = part(inputs.first(node.targets)),
          .seeds = part(inputs.subspan(node.targets, node.seeds)),
          .tensors = part(inputs.subspan(node.targets + node.seeds)),
          .unreached = Unreached::zeros,
          .differentiable = node.differentiable};
}

Values replay_with(const Trace& trace, const ReplayRequest& request, const Hooks& hooks) {
  const detail::Observing unobserved(nullptr);
  const Alone alone;
  const DefaultDType dtype(request.dtype.value_or(dtype_of(trace)));
  Player player(trace, request, hooks);
  Step step(
      [&] {
        Tensors results = player.play();
        if (hooks.kept != nullptr) results.insert(results.end(), hooks.kept->begin(), hooks.kept->end());
        return results;
      },
      {.mode = hooks.mode, .name = "replay"});
  const Tensors results = step();
  Values values;
  for (std::size_t index = 0; index < player.keys.size(); ++index) values.emplace(player.keys[index], results[index]);
  if (hooks.kept != nullptr) hooks.kept->assign(results.begin() + std::ssize(player.keys), results.end());
  return values;
}

Values OpReplayer::replay(const Trace& trace, const ReplayRequest& request) const {
  Tensors kinks;
  Values results = replay_with(trace, request, hooks_for(request, kinks));
  for (int index = 0; index < std::ssize(kinks); ++index)
    results.emplace(Key{Group::other, "kink", index}, kinks[index]);
  return results;
}

Tensor host_value(const Tensor& tensor) {
  return detail::make_tensor(tensor.type(), detail::data_of(tensor).buffer, 0);
}

Tensor in_place_of(const Tensor& like, const Tensor& value) {
  return custom_gradient(value, {like},
                         [](const Tensor& gradient, const Tensors&, const Tensor&) -> Tensors { return {gradient}; });
}

}  // namespace lockstep::parity
