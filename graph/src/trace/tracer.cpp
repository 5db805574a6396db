#include "trace/tracer.hpp"

#include "lockstep/detail/recomputation.hpp"

namespace lockstep::detail {

Tensor Tracer::placeholder(const Use& use) {
  Tensor tensor = make_tensor(use.type, nullptr, context().step);
  data_of(tensor).symbol = use.value;
  placeholders.push_back(TensorAccess::of(tensor));
  return tensor;
}

Tensor Tracer::add_argument(const Type& type) {
  return placeholder(graph.inputs.emplace_back(Use{graph.value_count++, type}));
}

void Tracer::add_result(const Tensor& result) { graph.results.push_back(use_of(result)); }

Use Tracer::use_of(const Tensor& tensor) {
  const TensorData& data = data_of(tensor);
  if (data.buffer == nullptr) return {data.symbol, data.type};
  const auto [place, first] = captured_.try_emplace(data.buffer.get(), graph.value_count);
  if (first) {
    graph.inputs.push_back({graph.value_count++, data.type});
    host.captured.push_back(tensor);
  }
  return {place->second, data.type};
}

Tensors Tracer::apply(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  Node node{.op = op, .site = context().site, .recomputation = RecomputedBlock::running()};
  node.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node.inputs.push_back(use_of(input));
  Tensors results;
  for (const Type& type : outputs)
    results.push_back(placeholder(node.outputs.emplace_back(Use{graph.value_count++, type})));
  graph.nodes.push_back(std::move(node));
  return results;
}

VariableFlow& Tracer::flow_of(const Variable& variable) {
  const auto [place, first] = flows_.try_emplace(&state_of(variable), graph.variables.size());
  if (first) graph.variables.push_back({variable});
  return graph.variables[place->second];
}

Tensor Tracer::read(const Variable& variable) {
  VariableFlow& flow = flow_of(variable);
  if (flow.last == no_value && flow.first == no_value) flow.first = graph.value_count++;
  Tensor value = placeholder({flow.last != no_value ? flow.last : flow.first, variable.type()});
  data_of(value).variable = &state_of(variable);
  return value;
}

void Tracer::write(const Variable& variable, const Tensor& value) { flow_of(variable).last = use_of(value).value; }

std::int64_t Tracer::read_setting(const Setting& setting) {
  if (const auto written = host.written.find(setting); written != host.written.end()) return written->second;
  return host.assumed.try_emplace(setting, *setting).first->second;
}

void Tracer::write_setting(const Setting& setting, std::int64_t value) { host.written[setting] = value; }

}  // namespace lockstep::detail
