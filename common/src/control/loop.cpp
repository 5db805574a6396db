#include "lockstep/detail/loop.hpp"

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "ops/support.hpp"

namespace lockstep::detail {
namespace {

Tensors outputs_of_no_round(const Loop& loop) {
  const int axis = loop.rounds.axis;
  Tensors outputs;
  {
    const DryRun dry_run;
    const OpenRound round{.dry = true};
    const Override<const OpenRound*> opened(context().round, &round);
    Tensors slices;
    for (const Tensor& sequence : loop.sequences)
      slices.push_back(DryRun::tensor_of({sequence.dtype(), splice(sequence.shape(), axis, {})}));
    outputs = loop.body(loop.state, slices).outputs;
    for (Tensor& output : outputs) output = expand_dims(output, axis, loop.site.line);
  }
  for (Tensor& output : outputs) output = zeros(with_extent(output.shape(), axis, 0), output.dtype());
  return outputs;
}

LoopValues scan_on_host(const Loop& loop) {
  const auto [kind, count, axis, reverse] = loop.rounds;
  if (count == 0) return {loop.state, outputs_of_no_round(loop)};
  std::vector<Tensors> slices(count);
  for (const Tensor& sequence : loop.sequences) {
    auto round = slices.begin();
    for (Tensor& part : unstack(sequence, axis, loop.site.line)) round++->push_back(std::move(part));
  }
  LoopValues values{loop.state};
  std::vector<Tensors> outputs;
  for (std::int64_t turn = 0; turn < count; ++turn) {
    const std::int64_t index = reverse ? count - 1 - turn : turn;
    LoopValues next = loop.body(values.state, slices[index]);
    values.state = std::move(next.state);
    outputs.resize(next.outputs.size(), turn == 0 ? Tensors(count) : Tensors());
    for (std::size_t output = 0; output < outputs.size(); ++output) outputs[output][index] = next.outputs[output];
  }
  for (const Tensors& parts : outputs) values.outputs.push_back(stack(parts, axis, loop.site.line));
  return values;
}

}  // namespace

bool is_open(std::uint64_t OpenRound::* field, std::uint64_t number) {
  const OpenRound* round = context().round;
  while (round != nullptr && round->*field != number) round = round->outer;
  return round != nullptr;
}

bool is_true(const Tensor& condition) { return *data_of(condition).buffer->data() != std::byte{0}; }

LoopValues Executor::loop(const Loop& loop) {
  if (loop.rounds.kind == Rounds::Kind::scan) return scan_on_host(loop);
  // Within a scan of nothing, only types matter.
  if (DryRun::active()) return loop.body(loop.state, {});
  LoopValues values{loop.state};
  if (loop.rounds.kind == Rounds::Kind::branch) return is_true(loop.condition) ? loop.body(values.state, {}) : values;
  while (is_true(values.state.back())) values = loop.body(values.state, {});
  return values;
}

Tensor DryRun::tensor_of(const Type& type) {
  Tensor tensor = make_tensor(type, nullptr, context().step);
  data_of(tensor).symbol = 0;
  return tensor;
}

Tensors DryRun::apply(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  if (!active()) return below().apply(op, inputs, outputs);
  Tensors results;
  for (const Type& type : outputs) results.push_back(tensor_of(type));
  return results;
}

Tensor DryRun::read(const Variable& variable) {
  if (!active()) return below().read(variable);
  Tensor value = tensor_of(variable.type());
  data_of(value).variable = &state_of(variable);
  return value;
}

void DryRun::write(const Variable& variable, const Tensor& value) {
  if (!active()) below().write(variable, value);
}

void DryRun::update(const Update& update) {
  if (!active()) below().update(update);
}

}  // namespace lockstep::detail
