#include "lockstep/detail/recomputation.hpp"

#include <algorithm>
#include <ranges>

#include "history.hpp"

namespace lockstep::detail {
namespace {

thread_local constinit std::size_t running_block = 0;

TensorData without_history(TensorData data) {
  data.history.reset();
  return data;
}

}  // namespace

std::shared_ptr<RecomputedBlock>& RecomputedBlock::open() {
  thread_local std::shared_ptr<RecomputedBlock> block;
  return block;
}

std::size_t RecomputedBlock::running() { return running_block; }

void RecomputedBlock::add(const Op& op, TensorSpan inputs, TensorSpan outputs) {
  const bool view = op.traits().view;
  Call call{view ? std::nullopt : std::optional(op), context().site};
  for (const Tensor& input : view ? inputs.first(1) : inputs) {
    const TensorData& data = data_of(input);
    call.inputs.push_back(data.identity);
    if (!made_.contains(data.identity)) from_outside_.try_emplace(data.identity, without_history(data));
  }
  for (const Tensor& output : outputs) made_.insert(call.outputs.emplace_back(identity(output)));
  if (view) call.first_output = outputs[0].type();
  calls_.push_back(std::move(call));
}

void RecomputedBlock::drop_values(TensorData& data) {
  if ((data.buffer == nullptr && data.symbol < 0) || !made_.contains(data.identity)) return;
  dropped_.insert(data.identity);
  data.buffer.reset();
  data.symbol = -1;
}

RecomputedBlock::Values RecomputedBlock::run_again(std::size_t number) const {
  // By value, the last of the calls that must run which uses it.
  std::unordered_map<std::uint64_t, const Call*> last_users;
  const auto is_needed = [&](std::uint64_t value) { return dropped_.contains(value) || last_users.contains(value); };
  std::vector<const Call*> needed;
  for (const Call& call : std::views::reverse(calls_)) {
    if (std::ranges::none_of(call.outputs, is_needed)) continue;
    needed.push_back(&call);
    for (const std::uint64_t input : call.inputs) last_users.try_emplace(input, &call);
  }

  const Override<std::shared_ptr<RecomputedBlock>> closed(open(), nullptr);
  const Override<std::size_t> numbered(running_block, number);
  const Override<bool> unrecorded(context().recording, false);
  const Override<bool> pinned(context().pinned, true);
  Values values = from_outside_;
  for (const Call* call : std::views::reverse(needed)) {
    if (call->op) {
      const Override<Site> at_call(context().site, call->site);
      Tensors inputs;
      for (const std::uint64_t input : call->inputs) inputs.push_back(tensor_of(values.at(input)));
      const Tensors outputs = bind_all(*call->op, inputs);
      for (std::size_t index = 0; index < outputs.size(); ++index) {
        if (is_needed(call->outputs[index])) values.emplace(call->outputs[index], data_of(outputs[index]));
      }
    } else {
      TensorData viewed = values.at(call->inputs[0]);
      viewed.type = call->first_output;
      viewed.variable = nullptr;
      values.emplace(call->outputs[0], std::move(viewed));
    }
    for (const std::uint64_t input : call->inputs) {
      if (last_users.at(input) == call && !dropped_.contains(input)) values.erase(input);
    }
  }
  return values;
}

}  // namespace lockstep::detail
