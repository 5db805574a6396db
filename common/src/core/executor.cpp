#include "lockstep/detail/executor.hpp"

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/compute.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/loop.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/variable_locks.hpp"

namespace lockstep::detail {
namespace {

/// Does everything at once and remembers nothing. The bottom of every thread's stack.
class Immediate final : public Executor {
 public:
  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override { return compute(op, inputs, outputs); }

  Tensor read(const Variable& variable) override {
    VariableState& state = state_of(variable);
    VariableLocks locks;
    locks.read(state);
    Tensor value = make_tensor(state.type, state.buffer, context().step);
    data_of(value).variable = &state;
    return value;
  }

  void write(const Variable& variable, const Tensor& value) override {
    VariableState& state = state_of(variable);
    VariableLocks locks;
    locks.write(state);
    state.buffer->forget_packed();
    state.buffer = data_of(value).buffer;
  }

  std::int64_t read_setting(const Setting& setting) override { return *setting; }
  void write_setting(const Setting& setting, std::int64_t value) override { *setting = value; }
};

}  // namespace

Executor& current_executor() {
  // Never destroyed, so that destructors of statics may still use tensors.
  static Executor& immediate = *new Immediate;
  Executor* stacked = context().executor;
  return stacked != nullptr ? *stacked : immediate;
}

Tensors Executor::differentiate(const GradientRequest& /*request*/) {
  fail("grad", "gradients can be taken only inside a Step, since nothing is recorded outside one");
}

void Executor::update(const Update& update) {
  const Line line = context().site.line;
  Tensors inputs;
  for (const Variable& variable : update.state) inputs.push_back(variable.value(line));
  inputs.insert(inputs.end(), update.others.begin(), update.others.end());
  const Tensors outputs = bind_all(update.op, inputs, line);
  for (std::size_t index = 0; index < outputs.size(); ++index) update.state[index].assign(outputs[index], line);
}

Types Update::input_types() const {
  Types types;
  types.reserve(state.size() + others.size());
  for (const Variable& variable : state) types.push_back(variable.type());
  for (const Tensor& tensor : others) types.push_back(tensor.type());
  return types;
}

StackedExecutor::StackedExecutor() : below_(current_executor()), previous_(std::exchange(context().executor, this)) {}
StackedExecutor::~StackedExecutor() { context().executor = previous_; }

Tensors StackedExecutor::apply(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  return below_.apply(op, inputs, outputs);
}

Tensor StackedExecutor::read(const Variable& variable) { return below_.read(variable); }
void StackedExecutor::write(const Variable& variable, const Tensor& value) { below_.write(variable, value); }
std::int64_t StackedExecutor::read_setting(const Setting& setting) { return below_.read_setting(setting); }
void StackedExecutor::write_setting(const Setting& setting, std::int64_t value) {
  below_.write_setting(setting, value);
}
Tensors StackedExecutor::differentiate(const GradientRequest& request) { return below_.differentiate(request); }

LoopValues StackedExecutor::loop(const Loop& loop) { return below_.loop(loop); }

Tensor StackedExecutor::receive_gradient(const Variable& parameter, const Tensor& gradient) {
  return below_.receive_gradient(parameter, gradient);
}

void StackedExecutor::enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) {
  below_.enter_layer(layer, phase, input);
}

void StackedExecutor::leave_layer(const Module& layer, const Tensor& output) { below_.leave_layer(layer, output); }

}  // namespace lockstep::detail
