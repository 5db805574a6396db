#include "lowering.hpp"

#include <limits>
#include <map>
#include <numbers>

#include "attributes.hpp"
#include "lockstep/control_flow.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

/// It is only ever traced, so it has no kernel, and no static name that would enter it among the library's ops.
struct Arange {
  std::int64_t count;
  DType dtype;

  std::string_view name() const { return "arange"; }
  void attributes(AttributeVisitor& visit) {
    visit("count", count);
    visit("dtype", dtype);
  }
  Traits traits() const { return {.differentiable_outputs = 0}; }
  Types infer(TypeSpan /*inputs*/) const { return {{dtype, {count}}}; }
};

Tensor traced_arange(std::int64_t count, DType dtype) { return bind(Arange{count, dtype}, {}); }

/// Gives the op's first outputs, or none to keep the op. The others only save its gradient work.
using Rewrite = Tensors (*)(const Op& op, TensorSpan x);

double number_of(const Op& op, std::string_view name) { return attribute_of<double>(op, name); }
Tensor row_mean(const Tensor& x) { return mean(x, -1, KeepAxes::yes); }
Tensor normal_cdf(const Tensor& x) { return 0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)); }
Tensor normal_pdf(const Tensor& x) { return exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2); }

Tensors lower_batch_norm(const Op& op, TensorSpan x) {
  Axes axes;
  for (int axis = 0; axis + 1 < x[0].rank(); ++axis) axes.push_back(axis);
  const Tensor center = mean(x[0], axes);
  const Tensor spread = variance(x[0], axes);
  return {normalize(x[0], x[1], x[2], center, spread, number_of(op, "epsilon")), center, spread};
}

/// (dy, x, gamma) -> (dx, dgamma, dbeta)
Tensors lower_layer_norm_gradient(const Op& op, TensorSpan x) {
  const Tensor centered = x[1] - row_mean(x[1]);
  const Tensor scale = rsqrt(row_mean(centered * centered) + number_of(op, "epsilon"));
  const Tensor normalized = centered * scale;
  const Tensor scaled = x[0] * x[2];
  const auto over_rows = [](const Tensor& y) { return sum(reshape(y, {-1, y.dim(-1)}), 0); };
  return {scale * (scaled - row_mean(scaled) - normalized * row_mean(scaled * normalized)),
          over_rows(x[0] * normalized), over_rows(x[0])};
}

Tensors lower_attention(const Op& op, TensorSpan x) {
  if (attribute_of<double>(op, "dropout", 0) > 0) return {};
  const auto by_head = [&](const Tensor& y) {
    return swap_axes(y.dim(2) == x[0].dim(2) ? y : repeat(y, x[0].dim(2) / y.dim(2), 2), 1, 2);
  };
  const bool masked = attribute_of<bool>(op, "masked");
  Tensor visible = masked ? x[3] : Tensor();
  if (attribute_of<bool>(op, "causal")) {
    const Tensor earlier = arange(x[1].dim(1)) <= expand_dims(arange(x[0].dim(1)), 1);
    visible = masked ? logical_and(visible, earlier) : earlier;
  }
  Tensor scores = matmul(by_head(x[0] * number_of(op, "scale")), by_head(x[1]), {.transpose_right = true});
  // Not minus infinity, of which a whole row would give NaN.
  if (visible.defined()) scores = where(visible, scores, std::numeric_limits<float>::lowest());
  const Tensor weights = masked ? softmax(scores) * visible : softmax(scores);
  return {swap_axes(matmul(weights, by_head(x[2])), 1, 2)};
}

/// (the inputs times their kernel, the recurrent kernel[, a GRU's recurrent bias]) -> the outputs
Tensors lower_recurrence(const Op& op, TensorSpan x) {
  const auto lstm_round = [&](const Tensors& state, const Tensor& from_input) {
    const Tensors gates = split(from_input + matmul(state[0], x[1]), 4, 1);
    const Tensor memory = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
    const Tensor output = sigmoid(gates[3]) * tanh(memory);
    return std::pair(Tensors{output, memory}, output);
  };
  const auto gru_round = [&](const Tensor& state, const Tensor& from_input) {
    const Tensors given = split(from_input, 3, 1);
    const Tensors kept = split(matmul(state, x[1]) + x[2], 3, 1);
    const Tensor output =
        lerp(tanh(given[2] + sigmoid(given[1] + kept[1]) * kept[2]), state, sigmoid(given[0] + kept[0]));
    return std::pair(output, output);
  };
  const Tensor first = zeros({x[0].dim(0), x[1].dim(0)}, x[0].dtype());
  return {op.name() == "lstm" ? scan(lstm_round, Tensors{first, first}, x[0], {.axis = 1}).second
                              : scan(gru_round, first, x[0], {.axis = 1}).second};
}

/// The gradient of a gather, as a scatter along that axis.
Tensors lower_scatter_add(const Op& op, TensorSpan x) {
  const Shape shape = attribute_of<Integers>(op, "shape");
  const auto axis = static_cast<int>(attribute_of<std::int64_t>(op, "axis"));
  const std::int64_t outer = Shape(std::span(shape.begin(), axis)).count();
  const Tensor places = reshape(x[1], {1, x[1].count(), 1});
  const Tensor values = reshape(x[0], {outer, x[1].count(), -1});
  return {reshape(scatter_add(zeros({outer, shape[axis], values.dim(2)}, values.dtype()), places, values, 1), shape)};
}

// clang-format off
#define AS(...) +[]([[maybe_unused]] const Op& op, TensorSpan x) -> Tensors { return {__VA_ARGS__}; }
const std::map<std::string_view, Rewrite>& rewrites() {
  static const std::map<std::string_view, Rewrite> table{
      {"square", AS(x[0] * x[0])},
      {"rsqrt", AS(1 / sqrt(x[0]))},
      {"expm1", AS(tanh(x[0] * 0.5) * (exp(x[0]) + 1))},
      {"log1p", AS(where(abs(x[0]) < 1e-3, x[0] * (1 - x[0] * (0.5 - x[0] / 3)), log(1 + x[0])))},
      {"gelu", AS(x[0] * normal_cdf(x[0]))},
      {"silu", AS(x[0] * sigmoid(x[0]))},
      {"power", AS(pow(x[0], scalar(number_of(op, "exponent"), x[0].dtype())))},
      {"is_finite", AS(equal(x[0] - x[0], 0))},
      {"not_equal", AS(logical_not(equal(x[0], x[1])))},
      {"gate", AS(where(x[1] > 0, x[0], x[0] * number_of(op, "slope")))},
      {"tanh_gradient", AS(x[0] * (1 - x[1] * x[1]))},
      {"sigmoid_gradient", AS(x[0] * x[1] * (1 - x[1]))},
      {"gelu_gradient", AS(x[0] * (normal_cdf(x[1]) + x[1] * normal_pdf(x[1])))},
      {"silu_gradient", AS(x[0] * sigmoid(x[1]) * (1 + x[1] * sigmoid(-x[1])))},
      {"softmax_gradient", AS(x[1] * (x[0] - sum(x[0] * x[1], -1, KeepAxes::yes)))},
      {"normalize", AS((x[0] - x[3]) * (rsqrt(x[4] + number_of(op, "epsilon")) * x[1]) + x[2])},
      {"cross_entropy", AS(-squeeze(take_along_axis(log_softmax(x[0]), expand_dims(x[1], -1), -1), -1))},
      {"batch_norm", lower_batch_norm},
      {"layer_norm_gradient", lower_layer_norm_gradient},
      {"attention", lower_attention},
      {"lstm", lower_recurrence},
      {"gru", lower_recurrence},
      {"scatter_add", lower_scatter_add},
  };
  return table;
}
#undef AS
// clang-format on

}  // namespace

Lowering::Lowering() : arange_(arange_maker(), traced_arange) {}

Tensors Lowering::apply(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  Tensors results;
  {
    // The tape above has seen the whole op, and will give the results their history.
    const Override<bool> unrecorded(context().recording, false);
    if (const auto rewrite = rewrites().find(op.name()); rewrite != rewrites().end()) {
      results = rewrite->second(op, inputs);
    } else if (op.name() == "one_hot") {
      const Type& type = outputs[0];
      results = {cast(equal(expand_dims(inputs[0], -1), arange(type.shape[type.shape.rank() - 1])), type.dtype)};
    } else if (op.name() == "where" && outputs[0].dtype == DType::boolean) {
      results = {logical_or(logical_and(inputs[0], inputs[1]), logical_and(logical_not(inputs[0]), inputs[2]))};
    } else if (op.name() == "cos" && inputs[0].dtype() == DType::f64) {
      results = {sin(inputs[0] + std::numbers::pi / 2)};
    }
  }
  if (results.empty()) return StackedExecutor::apply(op, inputs, outputs);
  for (const Type& unused : outputs.subspan(results.size())) results.push_back(zeros(unused.shape, unused.dtype));
  return results;
}

}  // namespace lockstep::detail
