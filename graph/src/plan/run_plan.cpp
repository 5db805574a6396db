#include <cstring>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/variable_locks.hpp"
#include "plan/loop_kernel.hpp"
#include "plan/plan.hpp"

namespace lockstep::detail {
namespace {

std::byte* address_of(const Place& place, const Plan& plan, const Memory& memory) {
  const auto [kind, index] = place;
  switch (kind) {
    case Place::Kind::arena: return memory.arena + index;
    // No task has an input as its output.
    case Place::Kind::input: return const_cast<std::byte*>(memory.inputs[index]);
    case Place::Kind::constant: return data_of(plan.graph.constants[index].tensor).buffer->data();
    case Place::Kind::variable: return memory.variables[index];
    case Place::Kind::result: return memory.results[index];
    case Place::Kind::unused: break;
  }
  throw Error("the plan uses a value that it gave no place");
}

}  // namespace

void run_tasks(const Plan& plan, Memory& memory, bool with_prologue) {
  const auto address = [&](const Place& place) { return address_of(place, plan, memory); };
  std::vector<void*>& operands = memory.operands;
  operands.resize(plan.most_operands);
  const Place* next = plan.operands.data() + (with_prologue ? 0 : plan.prologue_operands);
  for (const Task& task : std::span(plan.tasks).subspan(with_prologue ? 0 : plan.prologue)) {
    for (void*& operand : std::span(operands).first(task.inputs.size() + task.outputs.size()))
      operand = address(*next++);
    const Operands given{operands.data(), operands.data() + task.inputs.size(),
                         task.scratch == no_value ? nullptr : address(*next++)};
    if (task.is_loop) {
      task.kernel->run(given);
    } else {
      run_kernel(*task.kernel, given, task.caller);
    }
  }

  const auto copy_into_place = [&](ValueId value, const Type& type, std::byte* target) {
    if (const std::byte* source = address(plan.places[value]); source != target)
      std::memcpy(target, source, type.bytes());
  };
  // Results come first: one may be the value that a variable had before.
  for (std::size_t index = 0; index < memory.results.size(); ++index)
    copy_into_place(plan.graph.results[index].value, plan.graph.results[index].type, memory.results[index]);
  for (std::size_t index = 0; index < memory.variables.size(); ++index) {
    const VariableFlow& flow = plan.graph.variables[index];
    if (flow.last != no_value) copy_into_place(flow.last, flow.type, memory.variables[index]);
  }
}

Tensors run_plan(const Plan& plan, TensorSpan arguments, TensorSpan captured, const Buffer& arena) {
  // All is allocated first, so that nothing fails once a variable has been written.
  Memory memory{arena.data()};
  for (const TensorSpan inputs : {arguments, captured}) {
    for (const Tensor& input : inputs) memory.inputs.push_back(data_of(input).buffer->data());
  }
  VariableLocks locks;
  std::vector<std::shared_ptr<Buffer>> buffers;
  buffers.reserve(plan.graph.variables.size());
  for (const VariableFlow& flow : plan.graph.variables) {
    VariableState& state = state_of(flow.variable);
    if (flow.last == no_value) {
      locks.read(state);
      buffers.push_back(state.buffer);
    } else {
      locks.write(state);
      buffers.push_back(unshared(state.buffer, flow.first != no_value));
    }
    memory.variables.push_back(buffers.back()->data());
  }
  std::vector<std::shared_ptr<Buffer>> packed;
  for (const KeptPacking& kept : plan.kept)
    memory.inputs.push_back(packed.emplace_back(buffers[kept.variable]->packed(kept.packing))->data());
  Tensors results;
  for (const Use& result : plan.graph.results) {
    results.push_back(make_tensor(result.type, std::make_shared<Buffer>(result.type.bytes()), 0));
    memory.results.push_back(data_of(results.back()).buffer->data());
  }

  const SavedValuesScope saved;
  run_tasks(plan, memory, true);
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    const VariableFlow& flow = plan.graph.variables[index];
    if (flow.last == no_value) continue;
    buffers[index]->forget_packed();
    state_of(flow.variable).buffer = buffers[index];
  }
  return results;
}

}  // namespace lockstep::detail
