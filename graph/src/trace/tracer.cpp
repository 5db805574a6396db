#include "trace/tracer.hpp"

#include "lockstep/detail/recomputation.hpp"

namespace lockstep::detail {

Use Tracer::Frame::new_value(const Type& type) const {
  body->types.push_back(type);
  return {graph().value_count++, type};
}

VariableFlow& Tracer::Frame::flow_of(const Variable& variable) {
  const auto [place, first] = flows.try_emplace(&state_of(variable), graph().variables.size());
  if (first) graph().variables.push_back({variable, variable.type()});
  return graph().variables[place->second];
}

ValueId Tracer::Frame::value_of(const Variable& variable) {
  VariableFlow& flow = flow_of(variable);
  if (flow.last == no_value && flow.first == no_value) flow.first = new_value(flow.type).value;
  return flow.last != no_value ? flow.last : flow.first;
}

Tensor Tracer::placeholder(int frame, const Use& use) {
  Tensor tensor = make_tensor(use.type, nullptr, context().step);
  data_of(tensor).symbol = static_cast<std::int32_t>(symbols_.size());
  symbols_.push_back({frame, use.value});
  placeholders.push_back(TensorAccess::of(tensor));
  return tensor;
}

Tensor Tracer::add_argument(const Type& type) {
  return placeholder(0, frames_[0].graph().inputs.emplace_back(frames_[0].new_value(type)));
}

void Tracer::add_result(const Tensor& result) { frames_[0].graph().results.push_back(use_of(0, result)); }

Use Tracer::use_of(int frame, const Tensor& tensor) {
  const TensorData& data = data_of(tensor);
  if (data.buffer == nullptr) return {reach(frame, symbols_[data.symbol]), data.type};
  const auto [place, first] = captured_.try_emplace(data.buffer.get());
  if (first) {
    place->second = frames_[0].graph().inputs.emplace_back(frames_[0].new_value(data.type)).value;
    host.captured.push_back(tensor);
  }
  return {reach(frame, {0, place->second}), data.type};
}

Tensors Tracer::apply(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  const int frame = current();
  Node node{.op = op, .site = context().site, .recomputation = RecomputedBlock::running()};
  node.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node.inputs.push_back(use_of(frame, input));
  Tensors results;
  for (const Type& type : outputs)
    results.push_back(placeholder(frame, node.outputs.emplace_back(frames_[frame].new_value(type))));
  frames_[frame].graph().nodes.push_back(std::move(node));
  return results;
}

Tensor Tracer::read(const Variable& variable) {
  Tensor value = placeholder(current(), {frames_[current()].value_of(variable), variable.type()});
  data_of(value).variable = &state_of(variable);
  return value;
}

void Tracer::write(const Variable& variable, const Tensor& value) {
  frames_[current()].flow_of(variable).last = use_of(current(), value).value;
}

std::int64_t Tracer::read_setting(const Setting& setting) {
  if (const auto written = host.written.find(setting); written != host.written.end()) return written->second;
  return host.assumed.try_emplace(setting, *setting).first->second;
}

void Tracer::write_setting(const Setting& setting, std::int64_t value) { host.written[setting] = value; }

}  // namespace lockstep::detail
