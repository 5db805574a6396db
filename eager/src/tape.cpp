#include "lockstep/detail/tape.hpp"

#include <algorithm>

#include "history.hpp"
#include "lockstep/detail/text.hpp"
#include "sweep.hpp"

namespace lockstep::detail {
namespace {

std::vector<TensorData> remember(TensorSpan tensors, std::uint32_t keeps) {
  std::vector<TensorData> kept;
  kept.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const bool values = ((keeps >> std::min<std::size_t>(kept.size(), 31)) & 1U) != 0;
    TensorData& data = kept.emplace_back(data_of(tensor));
    if (values) continue;
    data.buffer.reset();
    data.symbol = -1;
  }
  return kept;
}

bool has_floats(TensorSpan tensors) { return std::ranges::any_of(tensors, is_floating, &Tensor::dtype); }

}  // namespace

Tensors Tape::apply(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  Tensors results = StackedExecutor::apply(op, inputs, outputs);
  const Context& current = context();
  const Traits traits = op.traits();
  const std::shared_ptr<RecomputedBlock>& block = RecomputedBlock::open();
  if (block) block->add(op, inputs, results);
  if (op.name() == "stop_gradient") last_stop_ = current.site.line;
  if (!current.recording || traits.differentiable_outputs == 0 || !has_floats(inputs) || !has_floats(results)) {
    return results;
  }
  const auto history = std::make_shared<History>(op, current.site);
  history->position = recorded_++;
  history->differentiable_outputs = traits.differentiable_outputs;
  history->inputs = remember(inputs, traits.keeps_inputs);
  history->outputs = remember(results, traits.keeps_outputs);
  if (block) {
    history->block = block;
    for (TensorData& data : history->inputs) block->drop_values(data);
    for (TensorData& data : history->outputs) block->drop_values(data);
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (history->differentiable(index)) data_of(results[index]).history = history;
  }
  return results;
}

Tensor Tape::read(const Variable& variable) {
  Tensor value = StackedExecutor::read(variable);
  first_reads_.try_emplace(&state_of(variable), identity(value));
  return value;
}

Tensors Tape::differentiate(const GradientRequest& request) {
  std::uint64_t oldest = UINT64_MAX;
  for (const Tensor& tensor : request.tensors) oldest = std::min(oldest, identity(tensor));
  for (const Variable& variable : request.variables) {
    const auto read = first_reads_.find(&state_of(variable));
    if (read != first_reads_.end()) oldest = std::min(oldest, read->second);
  }

  Tensors gradients = sweep(request, oldest);
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (gradients[index].defined() || request.unreached == Unreached::skip) continue;
    if (request.unreached == Unreached::error) explain_unreached(request, gradients);
    const std::size_t tensors = request.tensors.size();
    const Type& type = index < tensors ? request.tensors[index].type() : request.variables[index - tensors].type();
    gradients[index] = zeros(type.shape, type.dtype);
  }
  return gradients;
}

void Tape::explain_unreached(const GradientRequest& request, const Tensors& gradients) const {
  std::vector<std::string> names;
  bool used = false;
  auto gradient = gradients.begin();
  for (const Tensor& tensor : request.tensors) {
    if ((gradient++)->defined()) continue;
    names.push_back(text("the tensor ", tensor.type()));
    used = true;
  }
  for (const Variable& variable : request.variables) {
    if ((gradient++)->defined()) continue;
    names.push_back(variable.path());
    used = used || first_reads_.contains(&state_of(variable));
  }
  const std::string reason =
      !used ? "this step never reads them. What was computed outside the step, or by an earlier call, is a constant "
              "here: run their layers inside the step"
            : text("no chain of differentiable ops leads from there to the target. ",
                   last_stop_ ? text("The stop_gradient at ", *last_stop_, ", a") : "A",
                   " comparison, a write to a variable or the boundary of a step cuts such a chain");
  fail("grad", text("the target does not depend on ", list_some(names), ": ", reason,
                    ". If that is intended, pass Unreached::zeros"));
}

}  // namespace lockstep::detail
