#include <cstring>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/variable_locks.hpp"
#include "plan/plan.hpp"

namespace lockstep::detail {
namespace {

using Kind = Place::Kind;

/// The buffer that a variable has during the call. Tensors are immutable, so one that shares it keeps the old one.
std::shared_ptr<Buffer> working_buffer(const VariableFlow& flow) {
  const std::shared_ptr<Buffer>& buffer = state_of(flow.variable).buffer;
  if (flow.last == no_value || buffer.use_count() == 1) return buffer;
  auto fresh = std::make_shared<Buffer>(buffer->size());
  if (flow.first != no_value) std::memcpy(fresh->data(), buffer->data(), buffer->size());
  return fresh;
}

class Call {
 public:
  /// Allocates all that the call needs, so that nothing fails once a variable has been written.
  Call(const Plan& plan, TensorSpan arguments, TensorSpan captured, const Buffer& arena)
      : plan_(plan), arguments_(arguments), captured_(captured), arena_(arena.data()) {
    variables_.reserve(plan.graph.variables.size());
    for (const VariableFlow& flow : plan.graph.variables) {
      if (flow.last == no_value) {
        locks_.read(state_of(flow.variable));
      } else {
        locks_.write(state_of(flow.variable));
      }
      variables_.push_back(working_buffer(flow));
    }
    for (const Use& result : plan.graph.results) {
      results_.push_back(make_tensor(result.type, std::make_shared<Buffer>(result.type.bytes()), 0));
    }
  }

  void run_tasks() const {
    std::vector<void*> addresses;
    addresses.reserve(plan_.most_operands);
    auto next = plan_.operands.begin();
    for (const Task& task : plan_.tasks) {
      addresses.resize(task.inputs.size() + task.outputs.size());
      for (void*& operand : addresses) operand = address(*next++);
      std::byte* scratch = task.scratch == no_value ? nullptr : address(*next++);
      run_kernel(*task.kernel, {addresses.data(), addresses.data() + task.inputs.size(), scratch}, task.caller);
    }
  }

  /// Results come first: one may be the value that a variable had before.
  Tensors finish() {
    for (std::size_t index = 0; index < results_.size(); ++index) {
      copy_into_place(plan_.graph.results[index].value, *data_of(results_[index]).buffer);
    }
    for (std::size_t index = 0; index < variables_.size(); ++index) {
      const VariableFlow& flow = plan_.graph.variables[index];
      if (flow.last == no_value) continue;
      copy_into_place(flow.last, *variables_[index]);
      variables_[index]->forget_packed();
      state_of(flow.variable).buffer = variables_[index];
    }
    return std::move(results_);
  }

 private:
  std::byte* address(const Place& place) const {
    const auto [kind, index] = place;
    switch (kind) {
      case Kind::arena: return arena_ + index;
      case Kind::input:
        return data_of(index < arguments_.size() ? arguments_[index] : captured_[index - arguments_.size()])
            .buffer->data();
      case Kind::constant: return data_of(plan_.graph.constants[index].tensor).buffer->data();
      case Kind::variable: return variables_[index]->data();
      case Kind::result: return data_of(results_[index]).buffer->data();
      case Kind::unused: break;
    }
    throw Error("the plan uses a value that it gave no place");
  }

  /// Copies a value to where it must end, unless it was computed there.
  void copy_into_place(ValueId value, const Buffer& target) const {
    if (const std::byte* source = address(plan_.places[value]); source != target.data())
      std::memcpy(target.data(), source, target.size());
  }

  const Plan& plan_;
  TensorSpan arguments_;
  TensorSpan captured_;
  std::byte* arena_;
  VariableLocks locks_;
  std::vector<std::shared_ptr<Buffer>> variables_;
  Tensors results_;
};

}  // namespace

Tensors run_plan(const Plan& plan, TensorSpan arguments, TensorSpan captured, const Buffer& arena) {
  Call call(plan, arguments, captured, arena);
  call.run_tasks();
  return call.finish();
}

}  // namespace lockstep::detail
