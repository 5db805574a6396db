#include "lockstep/detail/op.hpp"

#include <algorithm>
#include <set>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {
namespace {

std::set<std::string_view>& registered_names() {
  static std::set<std::string_view> names;
  return names;
}

Types inferred_outputs(const Op& op, TypeSpan types) {
  try {
    Types outputs = op.infer(types);
    for (const Type& output : outputs) static_cast<void>(output.shape.count());
    return outputs;
  } catch (const Error& error) {
    fail_as_called(op.name(), error.what());
  }
}

Types checked_outputs(const Op& op, TensorSpan inputs) {
  Types types;
  types.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    require_usable(input, op.name());
    types.push_back(input.type());
  }
  return inferred_outputs(op, types);
}

}  // namespace

bool register_op_name(std::string_view name) noexcept { return registered_names().insert(name).second; }

std::vector<std::string_view> op_names() { return {registered_names().begin(), registered_names().end()}; }

Tensor Backward::gradient_or_zeros(std::size_t output) const {
  return gradients[output].defined() ? gradients[output] : zeros_like(outputs[output]);
}

Tensors bind_all(const Op& op, TensorSpan inputs, Line line) {
  const CalledFrom caller({line, op.name()});
  return allocating(op.name(), [&] { return current_executor().apply(op, inputs, checked_outputs(op, inputs)); });
}

Tensor bind(const Op& op, std::initializer_list<Tensor> inputs, Line line) {
  return std::move(bind_all(op, std::span(inputs.begin(), inputs.size()), line).front());
}

void Update::check() const {
  for (const Tensor& other : others) require_usable(other, op.name());
  inferred_outputs(op, input_types());
}

void bind_update(const Update& update) {
  allocating(update.op.name(), [&] { current_executor().update(update); });
}

}  // namespace lockstep::detail
