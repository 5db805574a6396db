#include "pairing/port.hpp"

#include <algorithm>
#include <numeric>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

Extents extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }
Value first_value(const StateTensor& tensor) { return tensor.update != nullptr ? tensor.before : tensor.after; }

Extents permuted(const Extents& extents, const Extents& order) {
  Extents result;
  for (const std::int64_t axis : order) result.push_back(extents[axis]);
  return result;
}

Extents channels_last(int rank) {
  Extents order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Extents squeezed(Extents extents) {
  std::erase(extents, 1);
  return extents;
}

/// What a step's trace says of where its state and its batch are used.
class Flow {
 public:
  explicit Flow(const Step& step) : step_(step), trace_(step.trace), users_(trace_.nodes.size()) {
    std::vector<bool> needed(trace_.nodes.size());
    for (const Loss& loss : step.losses) needed[loss.value.node] = true;
    for (int index = trace_.size() - 1; index >= 0; --index) {
      if (!needed[index]) continue;
      for (const Value input : trace_[index].inputs) {
        needed[input.node] = true;
        users_[input.node].insert(users_[input.node].begin(), index);
      }
    }
    for (const StateTensor& tensor : step.state) {
      if (tensor.is_parameter || !tensor.changed) state_.insert(first_value(tensor).node);
      if (shape_of(trace_, tensor.after).rank() > 1) mixing_.insert(tensor.layer.get());
    }
    mixing_.erase(nullptr);
  }

  /// Layer by layer as the data reaches them, and within a layer as it declares them.
  std::vector<const StateTensor*> tensors() const {
    std::map<const Layer*, int> first_uses;
    const auto first_use = [&](const StateTensor& tensor) {
      const std::vector<int>& users = users_[first_value(tensor).node];
      return users.empty() ? trace_.size() : users.front();
    };
    std::vector<const StateTensor*> tensors;
    for (const StateTensor& tensor : step_.state) {
      tensors.push_back(&tensor);
      int& use = first_uses.try_emplace(tensor.layer.get(), trace_.size()).first->second;
      if (tensor.is_parameter) use = std::min(use, first_use(tensor));
    }
    std::ranges::stable_sort(tensors, {}, [&](const StateTensor* tensor) {
      return tensor->layer != nullptr ? first_uses.at(tensor->layer.get()) : first_use(*tensor);
    });
    return tensors;
  }

  /// The batch and the masks, where the model first takes them. Each comes with the values that it was prepared from.
  std::vector<std::vector<Value>> inputs() const {
    std::vector<bool> of_state(trace_.nodes.size());
    std::vector<bool> of_data(trace_.nodes.size());
    std::vector<bool> of_batch(trace_.nodes.size());
    for (int index = 0; index < trace_.size(); ++index) {
      of_state[index] = state_.contains(index);
      // A loader may have fetched the batch before the last update.
      of_data[index] = payload_of(trace_[index]).origin.kind != DataOrigin::Kind::earlier ||
                       site_of(trace_[index]).loader != nullptr;
      of_batch[index] = trace_[index].kind == Node::Kind::data && trace_[index].shape.count() > 1;
      for (const Value input : trace_[index].inputs) {
        of_batch[index] = of_batch[index] || of_batch[input.node];
        of_state[index] = of_state[index] || of_state[input.node];
        of_data[index] = of_data[index] || of_data[input.node];
      }
    }
    std::map<std::pair<int, int>, std::vector<Value>> by_use;
    for (int index = 0; index < trace_.size(); ++index) {
      const auto user =
          std::ranges::find_if(users_[index], [&](int each) { return of_state[each] && !state_.contains(each); });
      if (of_state[index] || !of_data[index] || user == users_[index].end()) continue;
      std::vector<Value>& chain = by_use[{*user, index}];
      chain.push_back(*std::ranges::find(trace_[*user].inputs, index, &Value::node));
      // Each next one is a value through which all of the batch flows into the last.
      for (std::set<Value> front{chain.back()}; !front.empty() && trace_[front.rbegin()->node].op;) {
        const std::vector<Value>& inputs = trace_[front.extract(std::prev(front.end())).value().node].inputs;
        std::ranges::copy_if(inputs, std::inserter(front, front.end()),
                             [&](Value input) { return inputs.size() == 1 || of_batch[input.node]; });
        if (front.size() == 1) chain.push_back(*front.begin());
      }
    }
    std::vector<std::vector<Value>> inputs;
    inputs.reserve(by_use.size());
    for (auto& [use, chain] : by_use) inputs.push_back(std::move(chain));
    return inputs;
  }

  /// The shape of the image that the layer's `features` were flattened from, or with `outputs` that they are made into.
  Extents image_of(const Layer* layer, std::int64_t features, bool outputs) const {
    const auto has_features = [&](int node) {
      return trace_[node].shape.rank() > 1 && trace_[node].shape.count() == trace_[node].shape[0] * features;
    };
    const auto in_layer = [&](int node) { return site_of(trace_[node]).layer.get() == layer; };
    // Of the nodes that can be reached, each is visited once: inputs fall, and users rise.
    std::set<int> reached;
    for (int index = 0; index < trace_.size(); ++index) {
      if (in_layer(index) && !users_[index].empty() && !state_.contains(index)) reached.insert(index);
    }
    while (!reached.empty()) {
      const int node = reached.extract(outputs ? reached.begin() : std::prev(reached.end())).value();
      if (!in_layer(node) && trace_[node].shape.rank() > 2) return extents_of(trace_[node].shape);
      if (!in_layer(node) && mixing_.contains(site_of(trace_[node]).layer.get())) continue;
      std::vector<int> next = outputs ? users_[node] : std::vector<int>();
      for (const Value input : outputs ? std::vector<Value>() : trace_[node].inputs) next.push_back(input.node);
      for (const int each : next) {
        if (has_features(each) && !state_.contains(each)) reached.insert(each);
      }
    }
    return {};
  }

 private:
  const Step& step_;
  const Trace& trace_;
  /// Those that a loss needs, in order.
  std::vector<std::vector<int>> users_;
  /// The nodes that hold the first values of parameters and of constant buffers.
  std::set<int> state_;
  /// The layers with a matrix or a kernel, whose outputs are in an order of their own.
  std::set<const Layer*> mixing_;
};

struct PortSide {
  const Script& script;
  Flow flow{script.step()};

  const Shape& shape(Value value) const { return shape_of(script.step().trace, value); }
};

/// The channels of the image that the original flattens channel by channel and the port pixel by pixel; else 1.
std::int64_t flattened_channels(const Both<const PortSide*>& sides, const Both<const Layer*>& layers,
                                std::int64_t features, bool outputs) {
  if (layers.left == nullptr || layers.right == nullptr) return 1;
  const Extents ours = sides.left->flow.image_of(layers.left, features, outputs);
  const Extents theirs = sides.right->flow.image_of(layers.right, features, outputs);
  if (ours.empty() || (ours == theirs && ours.size() < 4)) return 1;
  return permuted(ours, channels_last(static_cast<int>(ours.size()))) == theirs ? ours[1] : 1;
}

/// From the original, which is on the left, to the port. Nothing if the two cannot be one tensor.
std::optional<Relayout> layout_between(const Both<const PortSide*>& sides, const StateTensor& ours,
                                       const StateTensor& theirs) {
  const Shape& shape = sides.left->shape(ours.after);
  const Shape& other = sides.right->shape(theirs.after);
  Relayout layout{extents_of(shape), ours.axes, extents_of(other)};
  if (ours.is_parameter != theirs.is_parameter || shape.count() != other.count() || shape.rank() != other.rank())
    return std::nullopt;
  // A depthwise kernel's last two axes are grouped differently.
  const int compared = shape.rank() > 2 ? shape.rank() - 2 : shape.rank();
  if (!std::equal(other.begin(), other.begin() + compared, permuted(layout.split, layout.order).begin()))
    return std::nullopt;
  const auto channels = [&](std::int64_t features, bool outputs) {
    return flattened_channels(sides, {ours.layer.get(), theirs.layer.get()}, features, outputs);
  };
  if (layout.order == Extents{1, 0}) {
    const std::int64_t made = channels(shape[0], true);
    const std::int64_t taken = channels(shape[1], false);
    return Relayout{{made, shape[0] / made, taken, shape[1] / taken}, {3, 2, 1, 0}, layout.size};
  }
  if (shape.rank() != 1) return layout;
  const bool is_bias = std::ranges::any_of(sides.left->script.step().state, [&](const StateTensor& each) {
    return each.layer == ours.layer && each.axes.size() > 1;
  });
  const std::int64_t count = std::max(channels(shape[0], true), is_bias ? 1 : channels(shape[0], false));
  return Relayout{{count, shape[0] / count}, {1, 0}, layout.size};
}

Relayout layout_between(const Shape& ours, const Shape& theirs) {
  Relayout layout{extents_of(ours), channels_last(ours.rank()), extents_of(theirs)};
  const bool fits = squeezed(permuted(layout.split, layout.order)) == squeezed(layout.size);
  if (!fits || (ours == theirs && ours.rank() < 4)) std::ranges::sort(layout.order);
  return layout;
}

struct TensorPair {
  const StateTensor* ours;
  const StateTensor* theirs;
  Relayout layout;
};

[[noreturn]] void refuse(const PortSide& side, const std::string& what, const Shape& shape, const PortSide& other) {
  throw Error(detail::text("the two frameworks' runs cannot be given one start: ", what, ' ', to_string(shape), " of ",
                           side.script.setup().name, " has no counterpart in ", other.script.setup().name));
}

std::vector<TensorPair> pair_tensors(const Both<const PortSide*>& sides) {
  std::vector<const StateTensor*> free = sides.left->flow.tensors();
  std::vector<TensorPair> pairs;
  for (const StateTensor* theirs : sides.right->flow.tensors()) {
    std::optional<Relayout> layout;
    const auto ours = std::ranges::find_if(
        free, [&](const StateTensor* each) { return (layout = layout_between(sides, *each, *theirs)).has_value(); });
    if (layout) {
      pairs.push_back({*ours, theirs, *layout});
      free.erase(ours);
    } else if (theirs->gradient) {
      refuse(*sides.right, theirs->name, sides.right->shape(theirs->after), *sides.left);
    }
  }
  for (const StateTensor* ours : free) {
    if (ours->gradient) refuse(*sides.left, ours->name, sides.left->shape(ours->after), *sides.right);
  }
  return pairs;
}

/// Each input of the port's takes the original's next one of its size. One that is padded or one-hot on one side only
/// is taken from before that.
std::vector<Both<Value>> pair_inputs(const Both<const PortSide*>& sides) {
  std::vector<std::vector<Value>> free = sides.left->flow.inputs();
  std::vector<Both<Value>> pairs;
  const auto pair_one = [&](const std::vector<Value>& chain) {
    for (const Value theirs : chain) {
      if (std::ranges::any_of(pairs, [&](const Both<Value>& pair) { return pair.right == theirs; })) return true;
      for (auto ours = free.begin(); ours != free.end(); ++ours) {
        const auto value = std::ranges::find(*ours, sides.right->shape(theirs).count(),
                                             [&](Value each) { return sides.left->shape(each).count(); });
        if (value == ours->end()) continue;
        pairs.push_back({*value, theirs});
        free.erase(ours);
        return true;
      }
    }
    return false;
  };
  for (const std::vector<Value>& chain : sides.right->flow.inputs()) {
    if (!pair_one(chain)) refuse(*sides.right, "the input", sides.right->shape(chain[0]), *sides.left);
  }
  return pairs;
}

/// Puts stored values in the place of a node.
void put_in_place(Step& step, Value value, std::shared_ptr<const Stored> stored) {
  Node& node = step.trace.nodes[value.node];
  if (payload_of(node).outputs.size() > 1)
    throw Error("an input of the port is one of several results of an op, which cannot be shared");
  Payload payload{.site = payload_of(node).site,
                  .outputs = {node.shape},
                  .formats = payload_of(node).formats,
                  .stored = std::move(stored)};
  node = {.kind = Node::Kind::data,
          .shape = node.shape,
          .dtype = DType::f64,
          .data = digest_of(payload.stored->description().dump())};
  node.payload = std::make_shared<const Payload>(std::move(payload));
}

}  // namespace

std::optional<Port> Port::between(const Both<const Script*>& scripts) {
  const auto gives_axes = [&](Which side) {
    return std::ranges::any_of(scripts[side]->step().state,
                               [](const StateTensor& tensor) { return !tensor.axes.empty(); });
  };
  if (gives_axes(Which::left) == gives_axes(Which::right) ||
      scripts.left->step().framework == scripts.right->step().framework)
    return std::nullopt;
  return Port(gives_axes(Which::left) ? Which::left : Which::right);
}

void Port::share(Script& original, Script& port) {
  const PortSide ours{original};
  const PortSide theirs{port};
  Step shown = original.step();
  shown.state.clear();
  Shadow::Request request;
  std::vector<Value> replaced;
  for (const TensorPair& pair : pair_tensors({&ours, &theirs})) {
    StateTensor& tensor = shown.state.emplace_back(*pair.ours);
    tensor.name = pair.theirs->name;
    tensor.slots.clear();
    tensor.after = laid_out(shown.trace, tensor.after, pair.layout);
    if (tensor.update != nullptr) tensor.before = laid_out(shown.trace, tensor.before, pair.layout);
    if (tensor.gradient) tensor.gradient = laid_out(shown.trace, *tensor.gradient, pair.layout);
    const bool has_first_value = tensor.is_parameter || !(tensor.changed || pair.theirs->changed);
    if (!started_.insert(tensor.name).second || !has_first_value) continue;
    request.saved.push_back(first_value(tensor));
    replaced.push_back(first_value(*pair.theirs));
  }
  for (const Both<Value>& pair : pair_inputs({&ours, &theirs})) {
    request.saved.push_back(
        laid_out(shown.trace, pair.left, layout_between(ours.shape(pair.left), theirs.shape(pair.right))));
    replaced.push_back(pair.right);
  }
  Step given = port.step();
  const Shadow::Reply reply = original.shadow().run(shown.trace, request);
  for (std::size_t place = 0; place < replaced.size(); ++place)
    put_in_place(given, replaced[place], reply.saved[place]);
  // What entered the original rounded has entered the port with the same bits.
  for (Node& node : shown.trace.nodes) node.uncertainty = node.kind == Node::Kind::data ? 0 : node.uncertainty;
  original.retake(std::move(shown));
  port.retake(std::move(given));
}

}  // namespace lockstep::parity::script
