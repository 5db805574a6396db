#include "ops/elementwise.hpp"

#include <algorithm>
#include <numbers>

#include "ops/support.hpp"

namespace lockstep::detail {
namespace {
namespace rules {

using enum Function;

/// What a rule sees: the first two operands a and b, the result y, its gradient g and the parameter p.
struct At {
  const Tensor &a, &b, &y, &g;
  double p;
};

/// The gradient of one operand, before broadcasting is undone. No rule, or an undefined result, is zero.
using Rule = Tensor (*)(const At& at);

enum class Domain { floats, numbers, booleans, any };

// What the rules of a function read.
constexpr unsigned first = 1;
constexpr unsigned second = 2;
constexpr unsigned result = 4;

constexpr Numerics kinked = exact_op.with(Kink::at_zero);
constexpr Numerics stepped = exact_op.with(Kink::anywhere);
constexpr Numerics comparing = exact_op.with(Kink::between_operands);
constexpr Numerics settled = exact_op.with(Kink::settled);

struct Definition {
  Function function;
  std::string_view name;
  Numerics numerics;
  Domain domain;
  unsigned keeps;
  std::array<Rule, 3> rules;
  bool gives_boolean = false;
};

Tensor call(Function function, std::initializer_list<Tensor> operands, double parameter = 0) {
  return detail::bind(Elementwise{function, parameter}, operands);
}

Tensor normal_density(const Tensor& x) {
  return lockstep::exp(lockstep::square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

Tensor share_of_winner(const Tensor& wins, const At& at) {
  return lockstep::where(wins, at.g, lockstep::where(lockstep::equal(at.a, at.b), at.g * 0.5, 0));
}

Tensor replace_zeros(const Tensor& tested, double replacement, const Tensor& otherwise) {
  return lockstep::where(lockstep::equal(tested, 0), replacement, otherwise);
}

Tensor silu_curvature(const Tensor& x) {
  const Tensor share = lockstep::sigmoid(x);
  const Tensor rest = lockstep::sigmoid(-x);
  return share * rest * (2 + x * (rest - share));
}

Tensor power_rule(const At& at) {
  if (at.p == 0) return {};
  return at.p == 1 ? at.g : at.g * at.p * call(power, {at.a}, at.p - 1);
}

// The formatter would spread each row over several lines, and the point of the table is to be read at one sitting.
// clang-format off
#define RULE(expression) [](const At& at) -> Tensor { return expression; }
constexpr std::array definitions{
    Definition{negate, "negate", exact_op, Domain::numbers, 0, {RULE(-at.g)}},
    Definition{abs, "abs", kinked, Domain::numbers, first, {RULE(at.g * call(sign, {at.a}))}},
    Definition{sign, "sign", kinked, Domain::numbers, 0, {}},
    Definition{floor, "floor", stepped, Domain::floats, 0, {}},
    Definition{ceil, "ceil", stepped, Domain::floats, 0, {}},
    Definition{round, "round", stepped, Domain::floats, 0, {}},
    Definition{square, "square", exact_op, Domain::numbers, first, {RULE(at.g * (at.a * 2))}},
    Definition{sqrt, "sqrt", exact_op, Domain::floats, result, {RULE(at.g / (at.y * 2))}},
    Definition{rsqrt, "rsqrt", inexact_op, Domain::floats, result, {RULE(at.g * (at.y * at.y * at.y * -0.5))}},
    Definition{exp, "exp", inexact_op, Domain::floats, result, {RULE(at.g * at.y)}},
    Definition{expm1, "expm1", inexact_op, Domain::floats, first, {RULE(at.g * call(exp, {at.a}))}},
    Definition{log, "log", inexact_op, Domain::floats, first, {RULE(at.g / at.a)}},
    Definition{log1p, "log1p", inexact_op, Domain::floats, first, {RULE(at.g / (at.a + 1))}},
    Definition{sin, "sin", inexact_op, Domain::floats, first, {RULE(at.g * call(cos, {at.a}))}},
    Definition{cos, "cos", inexact_op, Domain::floats, first, {RULE(-(at.g * call(sin, {at.a})))}},
    Definition{tanh, "tanh", inexact_op, Domain::floats, result, {RULE(call(tanh_gradient, {at.g, at.y}))}},
    Definition{erf, "erf", inexact_op, Domain::floats, first,
               {RULE(at.g * (call(exp, {-(at.a * at.a)}) * (2 * std::numbers::inv_sqrtpi)))}},
    Definition{sigmoid, "sigmoid", inexact_op, Domain::floats, result, {RULE(call(sigmoid_gradient, {at.g, at.y}))}},
    Definition{softplus, "softplus", inexact_op, Domain::floats, first, {RULE(at.g * call(sigmoid, {at.a}))}},
    Definition{gelu, "gelu", inexact_op, Domain::floats, first, {RULE(call(gelu_gradient, {at.g, at.a}))}},
    Definition{silu, "silu", inexact_op, Domain::floats, first, {RULE(call(silu_gradient, {at.g, at.a}))}},
    Definition{elu, "elu", inexact_op.with(Kink::at_zero), Domain::floats, first | result,
               {RULE(call(where, {at.a > 0, at.g, at.g * (at.y + at.p)}))}},
    Definition{relu, "rectify", kinked, Domain::floats, result, {RULE(call(relu_gradient, {at.g, at.y}, at.p))}},
    Definition{power, "power", inexact_op, Domain::floats, first, {power_rule}},
    Definition{is_finite, "is_finite", exact_op, Domain::floats, 0, {}, true},
    Definition{flush_denormals, "flush_denormals", exact_op, Domain::floats, 0, {RULE(at.g)}},
    Definition{logical_not, "logical_not", exact_op, Domain::booleans, 0, {}, true},
    Definition{add, "add", exact_op.commuting(), Domain::numbers, 0, {RULE(at.g), RULE(at.g)}},
    Definition{subtract, "subtract", exact_op, Domain::numbers, 0, {RULE(at.g), RULE(-at.g)}},
    Definition{multiply, "multiply", exact_op.with(Purpose::product).commuting(), Domain::numbers, first | second,
               {RULE(at.g * at.b), RULE(at.g * at.a)}},
    Definition{divide, "divide", inexact_op.with(Purpose::quotient), Domain::numbers, second | result,
               {RULE(at.g / at.b), RULE(-(at.g / at.b * at.y))}},
    Definition{maximum, "maximum", comparing.commuting(), Domain::numbers, first | second,
               {RULE(share_of_winner(at.a > at.b, at)), RULE(share_of_winner(at.b > at.a, at))}},
    Definition{minimum, "minimum", comparing.commuting(), Domain::numbers, first | second,
               {RULE(share_of_winner(at.a < at.b, at)), RULE(share_of_winner(at.b < at.a, at))}},
    Definition{pow, "pow", inexact_op, Domain::floats, first | second | result,
               {RULE(at.g * at.b * call(pow, {replace_zeros(call(abs, {at.a}) + call(abs, {at.b}), 1, at.a), at.b - 1})),
                RULE(at.g * at.y * call(log, {replace_zeros(at.a, 1, at.a)}))}},
    Definition{relu_gradient, "gate", settled, Domain::floats, second, {RULE(call(relu_gradient, {at.g, at.b}, at.p))}},
    Definition{tanh_gradient, "tanh_gradient", inexact_op, Domain::floats, first | second,
               {RULE(call(tanh_gradient, {at.g, at.b})), RULE(at.g * at.a * at.b * -2)}},
    Definition{sigmoid_gradient, "sigmoid_gradient", inexact_op, Domain::floats, first | second,
               {RULE(call(sigmoid_gradient, {at.g, at.b})), RULE(at.g * at.a * (1 - at.b * 2))}},
    Definition{gelu_gradient, "gelu_gradient", inexact_op, Domain::floats, first | second,
               {RULE(call(gelu_gradient, {at.g, at.b})), RULE(at.g * at.a * normal_density(at.b) * (2 - at.b * at.b))}},
    Definition{silu_gradient, "silu_gradient", inexact_op, Domain::floats, first | second,
               {RULE(call(silu_gradient, {at.g, at.b})), RULE(at.g * at.a * silu_curvature(at.b))}},
    Definition{equal, "equal", settled, Domain::any, 0, {}, true},
    Definition{not_equal, "not_equal", settled, Domain::any, 0, {}, true},
    Definition{less, "less", comparing, Domain::numbers, 0, {}, true},
    Definition{less_equal, "less_equal", comparing, Domain::numbers, 0, {}, true},
    Definition{logical_and, "logical_and", exact_op, Domain::booleans, 0, {}, true},
    Definition{logical_or, "logical_or", exact_op, Domain::booleans, 0, {}, true},
    Definition{where, "where", exact_op, Domain::any, first,
               {nullptr, RULE(lockstep::where(at.a, at.g, 0)), RULE(lockstep::where(at.a, 0, at.g))}},
};
#undef RULE
// clang-format on

[[maybe_unused]] const bool names_are_registered =
    std::ranges::all_of(definitions, register_op_name, &Definition::name);

const Definition& definition_of(Function function) {
  static constexpr auto rows = [] {
    std::array<std::size_t, static_cast<std::size_t>(where) + 1> found{};
    found.fill(definitions.size());
    for (std::size_t row = 0; row < definitions.size(); ++row)
      found[static_cast<std::size_t>(definitions[row].function)] = row;
    return found;
  }();
  return definitions.at(rows[static_cast<std::size_t>(function)]);
}

}  // namespace rules

using rules::definition_of;
using rules::Domain;

void require_domain(Domain domain, TypeSpan operands) {
  const bool boolean = operands[0].dtype == DType::boolean;
  if (domain == Domain::floats) require_floats(operands);
  require(domain != Domain::numbers || !boolean, "needs numbers, not ", operands[0], "; convert it with `cast`");
  require(domain != Domain::booleans || boolean, "needs booleans, not ", operands[0]);
  require_same_dtype(operands);
}

Kernel prepare_function(Function function, double parameter, TypeSpan inputs, TypeSpan outputs) {
  const Types operands(inputs.begin(), inputs.end());
  if (!is_vectorised(inputs, outputs)) return reference::elementwise(function, parameter, operands, outputs[0]);
  const int count = static_cast<int>(inputs.size());
  const Instruction instruction{function, {0, count > 1 ? 1 : -1, count > 2 ? 2 : -1}, parameter};
  return kernels::elementwise({outputs[0].shape, operands, {instruction}, {{count, outputs[0].dtype}}});
}

}  // namespace

bool is_vectorised(TypeSpan inputs, TypeSpan outputs) {
  const auto served = [](const Type& type) { return type.dtype == DType::f32 || type.dtype == DType::boolean; };
  return std::ranges::all_of(inputs, served) && std::ranges::all_of(outputs, served);
}

std::string_view Elementwise::name() const { return definition_of(function).name; }

void Elementwise::attributes(AttributeVisitor& visit) {
  using enum Function;
  if (function == elu) visit("alpha", parameter);
  if (function == power) visit("exponent", parameter);
  if (function == relu || function == relu_gradient) visit("slope", parameter);
}

Numerics Elementwise::numerics() const { return definition_of(function).numerics; }

Traits Elementwise::traits() const {
  const unsigned keeps = definition_of(function).keeps;
  return {.keeps_inputs = keeps & (rules::first | rules::second),
          .keeps_outputs = (keeps & rules::result) != 0 ? 1U : 0U,
          .effect = checked};
}

Types Elementwise::infer(TypeSpan inputs) const {
  const rules::Definition& definition = definition_of(function);
  require(function != Function::where || inputs[0].dtype == DType::boolean, "the condition must be boolean, not ",
          inputs[0]);
  const TypeSpan operands = inputs.subspan(function == Function::where ? 1 : 0);
  require_domain(definition.domain, operands);
  Shape shape = inputs[0].shape;
  for (const Type& input : inputs.subspan(1)) shape = broadcast_shapes(shape, input.shape);
  return {{definition.gives_boolean ? DType::boolean : operands[0].dtype, shape}};
}

Tensors Elementwise::gradient(const Backward& backward) const {
  const TensorSpan inputs = backward.inputs;
  const rules::At at{inputs[0], inputs[inputs.size() > 1 ? 1 : 0], backward.outputs[0], backward.gradient(), parameter};
  Tensors gradients(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const rules::Rule rule = definition_of(function).rules[index];
    if (!backward.wanted[index] || rule == nullptr) continue;
    if (const Tensor whole = rule(at); whole.defined()) gradients[index] = sum_to(whole, inputs[index].shape());
  }
  return gradients;
}

Kernel Elementwise::prepare(TypeSpan inputs, TypeSpan outputs) const {
  return prepare_function(function, parameter, inputs, outputs);
}

Types Broadcast::infer(TypeSpan inputs) const {
  require(broadcast_shapes(inputs[0].shape, shape) == shape, "the shape ", inputs[0].shape, " does not broadcast to ",
          shape);
  return {{inputs[0].dtype, shape}};
}

Tensors Broadcast::gradient(const Backward& backward) const {
  return {sum_to(backward.gradient(), backward.inputs[0].shape())};
}

Kernel Broadcast::prepare(TypeSpan inputs, TypeSpan outputs) const {
  return prepare_function(Function::copy, 0, inputs, outputs);
}

}  // namespace lockstep::detail
