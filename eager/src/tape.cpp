#include "lockstep/detail/tape.hpp"

#include <algorithm>
#include <deque>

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
    kept.push_back(values ? data_of(tensor) : without_values(data_of(tensor)));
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
  history->loop = loop_;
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
  const auto [place, first] = first_reads_.try_emplace(&state_of(variable), identity(value));
  // Through the state, what a body does before the read depends on it too.
  for (const LoopHistory* loop = first ? loop_ : nullptr; loop != nullptr; loop = loop->outer)
    place->second = loop->first_identity;
  return value;
}

std::pair<LoopValues, int> Tape::run_loop(const Loop& loop, bool keep) {
  // Its elements stay in place when a branch adds more.
  std::deque<Tensor> state(loop.state.begin(), loop.state.end());
  const Rounds::Kind kind = loop.rounds.kind;
  LoopRun run(*this, loop.rounds, loop.site,
              kind == Rounds::Kind::scan     ? nullptr
              : kind == Rounds::Kind::branch ? &loop.condition
                                             : &state.back());
  run.run_rounds([&](std::size_t /*round*/) {
    for (Tensor& part : state) run.carry(part, part.type());
    Tensors slices;
    for (const Tensor& sequence : loop.sequences)
      slices.push_back(run.slice(slices.size(), sequence, loop.rounds.axis));
    const LoopValues next = loop.body({state.begin(), state.end()}, slices);
    for (std::size_t part = state.size(); part < next.state.size(); ++part)
      run.carry(state.emplace_back(), next.state[part].type());
    std::ranges::copy(next.state, state.begin());
    for (std::size_t number = 0; number < next.outputs.size(); ++number)
      run.emit(number, next.outputs[number], loop.rounds.axis);
  });
  if (!keep) return {};
  LoopValues last;
  for (auto& [number, output] : run.finish()) last.outputs.push_back(std::move(output));
  last.state.assign(state.begin(), state.end());
  return {std::move(last), run.history()->body};
}

LoopValues Tape::loop(const Loop& loop) {
  const bool is_scan = loop.rounds.kind == Rounds::Kind::scan;
  if (tracer_ != nullptr) {
    auto [values, body] = run_loop(loop, true);
    // Host code that has kept a tensor of the body would fail if it used that in the next round, as in eager mode.
    const bool repeats = is_scan ? loop.rounds.count > 1 : loop.rounds.kind == Rounds::Kind::repeat;
    if (repeats && tracer_->is_held(body)) run_loop(loop, false);
    return std::move(values);
  }
  try {
    return run_loop(loop, true).first;
  } catch (const ValueUnknown&) {
    // A body that reads values has no dry run. No graph can hold it either, so there is nothing to agree with.
    const bool has_no_round =
        !is_scan && !DryRun::active() && !is_true(loop.condition.defined() ? loop.condition : loop.state.back());
    if (!has_no_round) throw;
    return {loop.state};
  }
}

Tensors Tape::differentiate(const GradientRequest& request) {
  std::uint64_t oldest = UINT64_MAX;
  for (const Tensor& tensor : request.tensors) oldest = std::min(oldest, identity(tensor));
  for (const Variable& variable : request.variables) {
    const auto read = first_reads_.find(&state_of(variable));
    if (read != first_reads_.end()) oldest = std::min(oldest, read->second);
  }

  Tensors gradients = Sweep(*this, request, oldest, recorded_).run();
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
