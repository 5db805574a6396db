#include "sweep.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"
#include "lockstep/ops/arithmetic.hpp"

namespace lockstep::detail {

Tensors Sweep::run() {
  const Override<bool> recording(context().recording, request_.differentiable);
  for (std::size_t index = 0; index < request_.targets.size(); ++index) {
    const Tensor& target = request_.targets[index];
    if (!ancestry_.leads_to_source(data_of(target))) continue;
    receive(data_of(target), request_.seeds.empty() ? ones_like(target) : request_.seeds[index]);
  }
  for (std::size_t position = ancestry_.end(); position-- > ancestry_.begin();) {
    const Ancestry::Recorded op = ancestry_.at(position);
    if (op != nullptr && loop_to_enter(**op) == nullptr && may_gather(**op)) shared_weights_.count(**op);
  }
  propagate_between(ancestry_.begin(), ancestry_.end());
  shared_weights_.finish();

  Tensors gradients;
  // A source that is reached only through flat functions, such as `sign`, has the gradient zero.
  const auto add_result = [&](const Ancestry::Source& source, const Type& type) {
    gradients.push_back(!source.reached || source.gradient.defined() ? source.gradient : zeros(type.shape, type.dtype));
  };
  for (const Tensor& tensor : request_.tensors) add_result(ancestry_.tensors.at(identity(tensor)), tensor.type());
  for (const Variable& variable : request_.variables)
    add_result(ancestry_.variables.at(&state_of(variable)), variable.type());
  return gradients;
}

void Sweep::propagate_between(std::size_t begin, std::size_t end) {
  for (std::size_t position = end; position > std::max(begin, ancestry_.begin());) {
    const Ancestry::Recorded op = ancestry_.at(--position);
    if (op == nullptr) continue;
    if (LoopHistory* loop = loop_to_enter(**op)) {
      propagate_through(*loop);
      position = loop->begin;
    } else {
      propagate(*op);
    }
  }
}

void Sweep::add(Tensor& total, std::size_t depth, const Tensor& gradient) {
  for (; depth < reversals_.size(); ++depth) reversals_[depth]->run.carry(total, gradient.type());
  total = total.defined() ? total + gradient : gradient;
}

void Sweep::receive(const TensorData& data, const Tensor& gradient) {
  for (Ancestry::Source* source : ancestry_.sources_at(data)) {
    if (source != nullptr) add(source->gradient, 0, gradient);
  }
  if (!ancestry_.made_on_the_way(data)) return;
  std::size_t depth = reversals_.size();
  while (depth > 0 && reversals_[depth - 1]->run.round_number() != data.round) --depth;
  if (depth > 0) {
    Family& family = reversals_[depth - 1]->family;
    for (std::size_t member = 0; member < family.owes.size(); ++member) {
      const LoopHistory& loop = *family.loops[member];
      if (loop.begin <= data.history->position && data.history->position < loop.end) family.owes[member] = true;
    }
  }
  add(pending_[data.identity], depth, gradient);
}

Tensor Sweep::take_pending(std::uint64_t identity) {
  auto entry = pending_.extract(identity);
  return entry ? std::move(entry.mapped()) : Tensor();
}

bool Sweep::may_gather(const History& op) {
  if (!SharedWeights::fits(op) || ancestry_.made_on_the_way(op.inputs[1])) return false;
  const auto [as_tensor, as_variable] = ancestry_.sources_at(op.inputs[1]);
  return as_tensor == nullptr && as_variable != nullptr;
}

Tensor Sweep::restore(TensorData data, const History& op) {
  if (op.block.get() != recomputed_block_) {
    recomputed_.clear();
    recomputed_block_ = op.block.get();
    if (op.block) recomputed_ = op.block->run_again(op.position + 1);
  }
  if (const auto found = recomputed_.find(data.identity); found != recomputed_.end()) {
    data.buffer = found->second.buffer;
    data.symbol = found->second.symbol;
  }
  return tensor_of(std::move(data));
}

void Sweep::propagate(const std::shared_ptr<History>& history) {
  Tensors given;
  given.reserve(history->outputs.size());
  for (const TensorData& output : history->outputs) given.push_back(take_pending(output.identity));
  if (std::ranges::none_of(given, &Tensor::defined)) return;

  Tensors inputs;
  Tensors outputs;
  std::vector<bool> wanted;
  inputs.reserve(history->inputs.size());
  outputs.reserve(history->outputs.size());
  for (const TensorData& input : history->inputs) {
    inputs.push_back(restore(input, *history));
    wanted.push_back(ancestry_.leads_to_source(input));
  }
  for (std::size_t index = 0; index < history->outputs.size(); ++index) {
    outputs.push_back(restore(history->outputs[index], *history));
    if (history->differentiable(index)) data_of(outputs.back()).history = history;
  }

  // No op before this one can need what it made.
  for (const TensorData& output : history->outputs) recomputed_.erase(output.identity);

  if (may_gather(*history)) {
    wanted[1] = !(reversals_.empty() ? shared_weights_.gather(*history, inputs, given[0])
                                     : gather_over_rounds(*history, inputs, given[0]));
  }

  const Override<Site> at_op(context().site, history->site);
  const Tensors gradients = history->op.gradient({inputs, outputs, given, wanted});
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& gradient = gradients.at(index);
    if (!wanted[index] || !gradient.defined()) continue;
    if (gradient.type() != inputs[index].type()) {
      fail(history->op.name(),
           text("the rule gave the gradient ", gradient.type(), " for the input ", inputs[index].type()));
    }
    receive(history->inputs[index], gradient);
  }
}

}  // namespace lockstep::detail
