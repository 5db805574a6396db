#include <algorithm>
#include <cmath>
#include <set>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"
#include "lockstep/step.hpp"
#include "ops/op_table.hpp"

namespace lockstep::parity {
namespace {

constexpr int highest_order = 3;
constexpr double f32_tolerance = 1e-4;

struct Differencing {
  double step;
  double tolerance;
};
constexpr Differencing fine{1e-6, 1e-6};
constexpr Differencing coarse{1e-3, 1e-2};

/// Element 0 holds the function's outputs, element k the gradients of `objectives[k - 1]`, one per floating input.
struct Orders {
  std::vector<Tensors> values;
  Tensors objectives;
};

class OpCollector final : public detail::StackedExecutor {
 public:
  explicit OpCollector(std::set<std::string>& names) : names_(names) {}

  Tensors apply(const detail::Op& op, detail::TensorSpan inputs, detail::TypeSpan outputs) override {
    names_.emplace(op.name());
    return StackedExecutor::apply(op, inputs, outputs);
  }

 private:
  std::set<std::string>& names_;
};

Tensors floats_among(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !is_floating(tensor.dtype()); });
  return tensors;
}

/// A scalar of all the values, with a weight of its own for each.
Tensor weighted_sum(const Tensors& values, std::uint64_t key) {
  Sampler sampler(key);
  Tensor total = scalar(0);
  for (const Tensor& value : values) {
    const Tensor weights = [&] {
      const detail::OutsideStep outside;
      return cast(sampler.normal(value.shape()), default_dtype());
    }();
    total += sum(value * weights);
  }
  return total;
}

/// Curved, so that even a linear op has gradients of every order that depend on its input.
Tensor curved_sum(const Tensors& outputs) {
  Tensors curved = floats_among(outputs);
  for (Tensor& output : curved) output = sin(output * 0.5);
  return weighted_sum(curved, 0);
}

class Evaluator {
 public:
  Evaluator(const OpRow& row, Mode mode, std::set<std::string>& ops)
      : step_([&row, &ops](const Tensors& inputs) { return all_orders(row, inputs, ops); }, {.mode = mode}) {}

  Orders operator()(const Tensors& inputs) {
    auto [values, objectives] = step_(inputs);
    return {std::move(values), std::move(objectives)};
  }

 private:
  using Result = std::pair<std::vector<Tensors>, Tensors>;

  static Result all_orders(const OpRow& row, const Tensors& inputs, std::set<std::string>& ops) {
    std::vector<Tensors> values;
    {
      const OpCollector collector(ops);
      values.push_back(row.function(inputs));
    }
    Tensors objectives;
    if (floats_among(values[0]).empty() || floats_among(inputs).empty()) return {values, objectives};
    for (int order = 1; order <= highest_order; ++order) {
      objectives.push_back(order == 1 ? curved_sum(values[0]) : weighted_sum(values.back(), order));
      values.push_back(grad(objectives.back(), floats_among(inputs), Unreached::zeros));
    }
    return {values, objectives};
  }

  Step<Result(const Tensors&)> step_;
};

Tensors make_inputs(const OpRow& row, DType dtype) {
  Sampler sampler(1);
  Tensors inputs;
  for (const OpInput& input : row.inputs) {
    const Tensor values = sampler.uniform(input.shape) * (input.high - input.low) + input.low;
    inputs.push_back(input.indices ? cast(floor(values), DType::i64) : cast(values, dtype));
  }
  return inputs;
}

/// Unlike std::max, it keeps a NaN.
double worse(double known, double found) { return std::isnan(known) || found <= known ? known : found; }

bool all_same_bits(const Orders& left, const Orders& right) {
  return std::ranges::equal(left.values, right.values, [](const Tensors& first, const Tensors& second) {
    return std::ranges::equal(first, second,
                              [](const Tensor& one, const Tensor& other) { return same_bits(one, other); });
  });
}

double relative_error(const Tensors& narrow, const Tensors& wide) {
  double difference = 0;
  double largest = 0;
  for (std::size_t index = 0; index < wide.size(); ++index) {
    const std::vector<double> expected = wide[index].to_vector();
    const std::vector<double> found = narrow[index].to_vector();
    for (std::size_t element = 0; element < expected.size(); ++element) {
      difference = worse(difference, std::abs(found[element] - expected[element]));
      largest = worse(largest, std::abs(expected[element]));
    }
  }
  return difference == 0 ? 0 : difference / largest;
}

/// Moves one input at a time along a random direction, and holds each order's slope against the change of the
/// objective below it.
std::vector<double> gradient_errors(Evaluator& evaluate, const Tensors& inputs, const Orders& exact, double step) {
  std::vector<double> errors(exact.objectives.size());
  Sampler sampler(2);
  std::size_t floating = 0;
  for (std::size_t moved = 0; moved < inputs.size() && !errors.empty(); ++moved) {
    if (!is_floating(inputs[moved].dtype())) continue;
    const Tensor direction = cast(sampler.normal(inputs[moved].shape()), DType::f64);
    const auto objectives_at = [&](double distance) {
      Tensors shifted = inputs;
      shifted[moved] += direction * distance;
      return evaluate(shifted).objectives;
    };
    const Tensors ahead = objectives_at(step);
    const Tensors behind = objectives_at(-step);
    for (std::size_t order = 0; order < errors.size(); ++order) {
      const Tensor terms = exact.values[order + 1][floating] * direction;
      const double difference = std::abs(sum(terms).item() - (ahead[order].item() - behind[order].item()) / (2 * step));
      // The objective's own rounding, over the step, limits what differences can show.
      const double scale = sum(abs(terms)).item() + 0.01 * (1 + std::abs(exact.objectives[order].item()));
      errors[order] = worse(errors[order], difference / scale);
    }
    ++floating;
  }
  return errors;
}

void measure(const OpRow& row, OpResult& result) {
  std::set<std::string> ops;
  Evaluator eager(row, Mode::eager, ops);
  Evaluator graph(row, Mode::graph, ops);
  const Tensors narrow_inputs = make_inputs(row, DType::f32);
  const Orders narrow = eager(narrow_inputs);
  result.same_bits = all_same_bits(narrow, graph(narrow_inputs));
  result.ops.assign(ops.begin(), ops.end());

  const Tensors wide_inputs = make_inputs(row, DType::f64);
  const DefaultDType widen(DType::f64);
  const Orders wide = eager(wide_inputs);
  result.same_bits = result.same_bits && all_same_bits(wide, graph(wide_inputs));
  for (std::size_t order = 0; order < wide.values.size(); ++order) {
    result.f32_error = worse(result.f32_error, relative_error(narrow.values[order], wide.values[order]));
  }
  result.gradient_errors = gradient_errors(graph, wide_inputs, wide, (row.coarse ? coarse : fine).step);
}

std::string judge(const OpRow& row, const OpResult& result) {
  const auto exceeds = [](double error, double tolerance) { return std::isnan(error) || error > tolerance; };
  if (!result.same_bits) return "eager and graph mode differ";
  for (std::size_t order = 0; order < result.gradient_errors.size(); ++order) {
    if (exceeds(result.gradient_errors[order], (row.coarse ? coarse : fine).tolerance)) {
      return detail::text("the gradient of order ", order + 1, " does not match finite differences");
    }
  }
  return exceeds(result.f32_error, f32_tolerance) ? "f32 does not match f64" : "";
}

}  // namespace

OpFunction gradient_of(OpFunction function) {
  return [function = std::move(function)](const Tensors& inputs) {
    return grad(curved_sum(function(inputs)), floats_among(inputs), Unreached::zeros);
  };
}

OpResult check_op(const OpRow& row) {
  OpResult result{row.name};
  try {
    const DefaultDType narrow(DType::f32);
    measure(row, result);
    result.failure = judge(row, result);
    if (result.failure.empty()) result.failure = false_claim(row.function, make_inputs(row, DType::f32));
  } catch (const Error& error) {
    result.failure = error.what();
  }
  return result;
}

std::vector<OpResult> check_ops(const Progress& progress) {
  const std::vector<OpRow> rows = op_rows();
  std::vector<OpResult> results;
  for (const OpRow& row : rows) {
    results.push_back(check_op(row));
    if (progress && !progress(std::ssize(results), std::ssize(rows))) break;
  }
  return results;
}

std::vector<std::string> ops_without_row(const std::vector<OpResult>& results) {
  std::set<std::string_view> covered;
  for (const OpResult& result : results) covered.insert(result.ops.begin(), result.ops.end());
  std::vector<std::string> missing;
  for (const std::string_view name : detail::op_names()) {
    if (!covered.contains(name)) missing.emplace_back(name);
  }
  return missing;
}

}  // namespace lockstep::parity
