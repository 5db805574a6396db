#include "lockstep/grad.hpp"

#include "lockstep/detail/custom_gradient.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

struct StopGradient {
  static constexpr std::string_view name = "stop_gradient";

  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.differentiable_outputs = 0, .view = true}; }
  Types infer(TypeSpan inputs) const { return {inputs[0]}; }
};

struct CustomGradient {
  static constexpr std::string_view name = "custom_gradient";
  GradientRule rule;

  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.keeps_inputs = Traits::all, .keeps_outputs = 1, .view = true}; }
  Types infer(TypeSpan inputs) const {
    require(rule != nullptr, "the rule is empty");
    require_floats(inputs.first(1));
    return {inputs[0]};
  }
  Tensors gradient(const Backward& backward) const {
    // The rule may call `grad` itself.
    const Override<bool> recording(context().recording, true);
    const Tensors inputs(backward.inputs.begin() + 1, backward.inputs.end());
    Tensors gradients = rule(backward.gradient(), inputs, backward.outputs[0]);
    if (gradients.size() != inputs.size()) {
      fail(name, text("the rule gave ", gradients.size(), " gradients for ", inputs.size(), " inputs"));
    }
    gradients.insert(gradients.begin(), Tensor());
    return gradients;
  }
};

void require_differentiable(const Type& type, std::string_view what) {
  if (!is_floating(type.dtype)) fail("grad", text(what, " is ", type, ", and only floats have gradients"));
}

}  // namespace

Op op_with_rule(GradientRule rule) { return CustomGradient{std::move(rule)}; }

const GradientRule* rule_of(const Op& op) {
  const auto* custom = op.as<CustomGradient>();
  return custom == nullptr ? nullptr : &custom->rule;
}

Tensors differentiate(const GradientRequest& request, Line line) {
  const CalledFrom caller({line, "grad"});
  for (const Tensor& target : request.targets) {
    require_usable(target, "grad");
    require_differentiable(target.type(), "the target");
  }
  for (const Tensor& tensor : request.tensors) {
    require_usable(tensor, "grad");
    require_differentiable(tensor.type(), "the tensor to differentiate by");
  }
  for (const Variable& variable : request.variables) require_differentiable(variable.type(), variable.path());
  return current_executor().differentiate(request);
}

}  // namespace detail

Tensor grad(const Tensor& target, const Tensor& wrt, Unreached unreached, Line line) {
  return grad(target, Tensors{wrt}, unreached, line).front();
}

Tensor grad(const Tensor& target, const Variable& wrt, Unreached unreached, Line line) {
  return grad(target, Variables{wrt}, unreached, line).front();
}

Tensors grad(const Tensor& target, const Tensors& wrt, Unreached unreached, Line line) {
  return detail::differentiate({.targets = {target}, .tensors = wrt, .unreached = unreached}, line);
}

Tensors grad(const Tensor& target, const Variables& wrt, Unreached unreached, Line line) {
  return detail::differentiate({.targets = {target}, .variables = wrt, .unreached = unreached}, line);
}

Tensor stop_gradient(const Tensor& x, Line line) { return detail::bind(detail::StopGradient{}, {x}, line); }

Tensor custom_gradient(const Tensor& value, const Tensors& inputs, GradientRule rule, Line line) {
  const detail::CalledFrom caller(line);
  Tensors operands{stop_gradient(value, line)};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return detail::bind_all(detail::op_with_rule(std::move(rule)), operands, line).front();
}

}  // namespace lockstep
