#include <algorithm>

#include "trace/tracer.hpp"

namespace lockstep::detail {

ValueId Tracer::Frame::feed(const Feed& feed, ValueId operand, const Type& type) {
  const auto [place, first] = fed.try_emplace({feed.kind, operand, feed.value});
  if (!first) return place->second;
  body->feeds.push_back(feed);
  operands.push_back(operand);
  return place->second = graph().inputs.emplace_back(new_value(type)).value;
}

ValueId Tracer::reach(int frame, Symbol symbol) {
  if (symbol.frame == frame) return symbol.value;
  if (frame == 0) fail("step", "a tensor of a body is used where its loop is not at hand");
  Frame& own = frames_[frame];
  if (const auto known = own.reached.find(symbol); known != own.reached.end()) return known->second;
  if (frames_[symbol.frame].family == own.family) return own.reached[symbol] = recall(frame, symbol);
  const Use outer = use_of(own.outer, symbol);
  return own.reached[symbol] = own.feed({Feed::Kind::whole}, outer.value, outer.type);
}

ValueId Tracer::recall(int frame, Symbol symbol) {
  Frame& own = frames_[frame];
  const Frame& source = frames_[symbol.frame];
  if (const auto remade = source.remade.find(symbol.value); remade != source.remade.end()) {
    Node node = source.graph().nodes[remade->second];
    for (Use& input : node.inputs) input.value = reach(frame, {symbol.frame, input.value});
    for (Use& output : node.outputs) {
      const Symbol original{symbol.frame, output.value};
      own.reached[original] = output.value = own.new_value(output.type).value;
    }
    own.graph().nodes.push_back(std::move(node));
    return own.reached.at(symbol);
  }
  const Type type = source.body->types[symbol.value];
  const std::vector<Use>& inputs = source.graph().inputs;
  const auto input = static_cast<std::size_t>(std::ranges::find(inputs, symbol.value, &Use::value) - inputs.begin());
  if (input == inputs.size())
    return own.feed({Feed::Kind::saved, source.body, symbol.value}, reach(own.outer, {source.outer, source.record}),
                    type);
  return own.feed(source.body->feeds[input], reach(own.outer, {source.outer, source.operands[input]}), type);
}

int Tracer::open_body(const Rounds& rounds, int follows) {
  const auto number = static_cast<int>(frames_.size());
  const Frame& frame = frames_.emplace_back(Frame{.outer = current(),
                                                  .followed = follows,
                                                  .family = follows == 0 ? number : frames_[follows].family,
                                                  .first_placeholder = placeholders.size()});
  *frame.body = {number, rounds, follows != 0};
  return number;
}

Tensor Tracer::carry(const Tensor& first) {
  Frame& frame = frames_[current()];
  frame.first_state.push_back(use_of(frame.outer, first));
  const Use own = frame.new_value(first.type());
  frame.state.push_back({.type = own.type, .first = own.value});
  return placeholder(current(), own);
}

Tensor Tracer::slice(const Tensor& sequence) {
  Frame& frame = frames_[current()];
  const Type type{sequence.dtype(), Shape(std::span(sequence.shape().begin() + 1, sequence.shape().end()))};
  return placeholder(current(), {frame.feed({Feed::Kind::slice}, use_of(frame.outer, sequence).value, type), type});
}

void Tracer::end_body(TensorSpan next_state, TensorSpan outputs) {
  Frame& frame = frames_[current()];
  for (std::size_t part = 0; part < next_state.size(); ++part)
    frame.state[part].last = use_of(current(), next_state[part]).value;
  for (const Tensor& output : outputs) frame.graph().results.push_back(use_of(current(), output));
  frame.body->outputs = outputs.size();
  if (frame.body->repeats_by_itself()) frame.body->condition = next_state.size() - 1;
}

Tensors Tracer::add_loop(int number, const Tensor& condition) {
  Frame& frame = frames_[number];
  Frame& outer = frames_[frame.outer];
  Body& body = *frame.body;
  Node node{op_of_loop(body), frame.first_state, {}, context().site};
  node.body = frame.body;
  Tensors results;
  for (const VariableFlow& part : frame.state)
    results.push_back(placeholder(frame.outer, node.outputs.emplace_back(outer.new_value(part.type))));

  for (const VariableFlow& flow : std::exchange(body.graph.variables, frame.state)) {
    const ValueId before = outer.value_of(flow.variable);
    if (flow.last == no_value || flow.last == flow.first) {
      body.graph.inputs.push_back({flow.first, flow.type});
      body.feeds.push_back({Feed::Kind::whole});
      frame.operands.push_back(before);
    } else {
      body.graph.variables.push_back({{}, flow.type, flow.first, flow.last});
      node.inputs.push_back({before, flow.type});
      outer.flow_of(flow.variable).last = node.outputs.emplace_back(outer.new_value(flow.type)).value;
    }
  }
  for (std::size_t input = 0; input < body.feeds.size(); ++input) {
    Use& operand = node.inputs.emplace_back(use_of(frame.outer, Symbol{frame.outer, frame.operands[input]}));
    if (body.feeds[input].kind == Feed::Kind::whole) operand.type = body.graph.inputs[input].type;
  }
  if (condition.defined()) node.inputs.push_back(use_of(frame.outer, condition));
  if (const Frame& followed = frames_[frame.followed]; body.follows && body.rounds.kind != Rounds::Kind::scan)
    node.inputs.push_back(use_of(frame.outer, Symbol{followed.outer, followed.record}));

  for (const Use& output : body.graph.results) {
    Type stacked{output.type.dtype, {body.rounds.count}};
    for (const std::int64_t extent : output.type.shape) stacked.shape.push_back(extent);
    results.push_back(placeholder(frame.outer, node.outputs.emplace_back(outer.new_value(stacked))));
  }
  frame.record = node.outputs.emplace_back(outer.new_value(record_type)).value;
  outer.graph().nodes.push_back(std::move(node));

  const std::vector<bool> steady = steady_values(body.graph, steady_inputs(body));
  for (std::size_t place = 0; place < body.graph.nodes.size(); ++place) {
    const Node& inner = body.graph.nodes[place];
    for (const Use& output : inner.outputs) {
      if (steady[output.value] || inner.op.traits().view) frame.remade.emplace(output.value, place);
    }
  }
  return results;
}

bool Tracer::is_held(int number) const {
  return std::ranges::any_of(std::span(placeholders).subspan(frames_[number].first_placeholder),
                             [](const auto& handed) {
                               const auto data = handed.lock();
                               return data && data->round != 0 && !is_open(&OpenRound::number, data->round);
                             });
}

}  // namespace lockstep::detail
