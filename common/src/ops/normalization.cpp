#include "ops/normalization.hpp"

#include "kernels/across_ranks.hpp"
#include "lockstep/detail/ranks.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

NormalizationShape shape_of(const Type& x, double epsilon, bool across_ranks = false) {
  const AxisSplit split = split_at(x.shape, x.shape.rank() - 1);
  return {split.outer, split.extent, epsilon, across_ranks};
}

void visit_clip(AttributeVisitor& visit, const std::optional<Bounds>& clip) {
  if (!clip) return;
  double low = clip->low;
  double high = clip->high;
  visit("low", low);
  visit("high", high);
}

void visit_ranks(AttributeVisitor& visit, bool& across_ranks) {
  if (across_ranks) visit("across_ranks", across_ranks);
}

/// Checks (x, one value per channel...).
void require_per_channel(TypeSpan inputs, double epsilon) {
  require_floats(inputs);
  require(epsilon >= 0, "epsilon must not be negative, but it is ", epsilon);
  const Shape& x = inputs[0].shape;
  require(x.rank() >= 1, "the input needs an axis of channels");
  for (const Type& values : inputs.subspan(1)) {
    require(values.shape == Shape{x[x.rank() - 1]}, "input has ", x[x.rank() - 1],
            " channels, but the scale, offset "
            "and statistics have the shape ",
            values.shape);
  }
}

Axes all_but_channels(const Tensor& x) { return first_axes(x.rank() - 1); }

/// (dy, x, gamma) -> (dx, dgamma, dbeta) of a normalization with statistics over `axes`, in ordinary ops. The
/// statistics come from x again: as constants they would make the third order wrong.
Tensors plain_gradient(const Tensors& inputs, const Axes& axes, double epsilon, bool across_ranks = false) {
  const Tensor& dy = inputs[0];
  const Tensor& x = inputs[1];
  const auto average = [&](const Tensor& values) {
    if (!across_ranks) return mean(values, axes, KeepAxes::yes);
    const Tensor rows = scalar(static_cast<double>(shape_of(x.type(), epsilon).rows), x.dtype());
    const Tensors totals = sum_over_ranks({sum(values, axes, KeepAxes::yes), rows});
    return totals[0] / totals[1];
  };
  const Tensor centred = centered(x, average);
  const Tensor inverse_spread = rsqrt(average(square(centred)) + epsilon);
  const Tensor standard = centred * inverse_spread;
  const Tensor scaled = dy * inputs[2];
  const Tensor along = standard * average(scaled * standard);
  return {(scaled - average(scaled) - along) * inverse_spread, sum(dy * standard, all_but_channels(x)),
          sum(dy, all_but_channels(x))};
}

struct LayerNormGradient {
  static constexpr std::string_view name = "layer_norm_gradient";
  double epsilon;

  void attributes(AttributeVisitor& visit) { visit("epsilon", epsilon); }
  Numerics numerics() const { return cancelling_op; }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Types infer(TypeSpan inputs) const { return {inputs[1], inputs[2], inputs[2]}; }
  Tensors gradient(const Backward& backward) const {
    const auto plain = [&](const Tensors& inputs) { return plain_gradient(inputs, {-1}, epsilon); };
    return pull_back(plain, backward.inputs, backward.gradients, backward.wanted);
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    if (any_empty(inputs)) return zeros_kernel(outputs);
    return (is_fast(inputs) ? kernels::layer_norm_gradient
                            : reference::layer_norm_gradient)(shape_of(inputs[1], epsilon));
  }
};

struct LayerNormOp {
  static constexpr std::string_view name = "layer_norm";
  double epsilon;

  void attributes(AttributeVisitor& visit) { visit("epsilon", epsilon); }
  Numerics numerics() const { return cancelling_op; }
  Traits traits() const { return {.keeps_inputs = 0b011}; }
  Types infer(TypeSpan inputs) const {
    require_per_channel(inputs, epsilon);
    return {inputs[0]};
  }
  Tensors gradient(const Backward& backward) const {
    return bind_all(LayerNormGradient{epsilon},
                    std::array{backward.gradient(), backward.inputs[0], backward.inputs[1]});
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::layer_norm : reference::layer_norm)(shape_of(inputs[0], epsilon));
  }
};

}  // namespace

void BatchNormOp::attributes(AttributeVisitor& visit) {
  visit("epsilon", epsilon);
  visit_ranks(visit, across_ranks);
  visit_relu(visit, "rectifier", relu);
  visit_clip(visit, clip);
}

Types BatchNormOp::infer(TypeSpan inputs) const {
  require_per_channel(inputs, epsilon);
  if (across_ranks) return {inputs[0], inputs[1], inputs[1], {inputs[0].dtype, {}}};
  require(shape_of(inputs[0], epsilon).rows > 0, "the batch ", inputs[0].shape, " is empty, so it has no statistics");
  return {inputs[0], inputs[1], inputs[1]};
}

Tensors BatchNormOp::gradient(const Backward& backward) const {
  return bind_all(BatchNormGradient{epsilon, across_ranks},
                  std::array{backward.gradient(), backward.inputs[0], backward.inputs[1], backward.outputs[1],
                             backward.outputs[2]});
}

Kernel BatchNormOp::prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
  const NormalizationShape shape = shape_of(inputs[0], epsilon, across_ranks);
  if (!is_fast(inputs)) return reference::batch_norm(shape);
  return any_empty(inputs) ? kernels::batch_norm_of_nothing(shape) : kernels::batch_norm(shape, relu, clip);
}

void BatchNormGradient::attributes(AttributeVisitor& visit) {
  visit("epsilon", epsilon);
  visit_ranks(visit, across_ranks);
  visit_relu(visit, "gate_after", gates.after);
  visit_relu(visit, "gate_before", gates.before);
  visit_clip(visit, gates.clip);
}

Tensors BatchNormGradient::gradient(const Backward& backward) const {
  if (across_ranks && backward.gradients[1].defined()) {
    // What flows back to gamma's gradient may differ between ranks, which the fused kernel does not provide for.
    const auto plain = [&](const Tensors& in) { return plain_gradient(in, all_but_channels(in[1]), epsilon, true); };
    return pull_back(plain, backward.inputs, backward.gradients, backward.wanted);
  }
  Tensors operands{backward.gradient_or_zeros(0), backward.gradient_or_zeros(1), backward.gradient_or_zeros(2)};
  operands.insert(operands.end(), backward.inputs.begin(), backward.inputs.end());
  Tensors gradients = bind_all(BatchNormSecondGradient{epsilon, across_ranks}, operands);
  gradients.resize(backward.inputs.size());
  return gradients;
}

Kernel BatchNormGradient::prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
  const NormalizationShape shape = shape_of(inputs[1], epsilon, across_ranks);
  if (!is_fast(inputs)) return reference::batch_norm_gradient(shape);
  return any_empty(inputs) ? kernels::batch_norm_gradient_of_nothing(shape)
                           : kernels::batch_norm_gradient(shape, gates);
}

void BatchNormSecondGradient::attributes(AttributeVisitor& visit) {
  visit("epsilon", epsilon);
  visit_ranks(visit, across_ranks);
  visit_relu(visit, "gate_after", after);
}

Tensors BatchNormSecondGradient::gradient(const Backward& backward) const {
  const auto first = [&](const Tensors& inputs) {
    return plain_gradient(inputs, all_but_channels(inputs[1]), epsilon, across_ranks);
  };
  const auto second = [&](const Tensors& inputs) {
    return pull_back(first, TensorSpan(inputs).subspan(3, 3), TensorSpan(inputs).first(3), {true, true, true});
  };
  return pull_back(second, backward.inputs, backward.gradients, backward.wanted);
}

Kernel BatchNormSecondGradient::prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
  const NormalizationShape shape = shape_of(inputs[4], epsilon, across_ranks);
  if (!is_fast(inputs)) return reference::batch_norm_second_gradient(shape);
  return any_empty(inputs) ? kernels::batch_norm_second_gradient_of_nothing(shape)
                           : kernels::batch_norm_second_gradient(shape, after);
}

void Normalize::attributes(AttributeVisitor& visit) {
  visit("epsilon", epsilon);
  visit_relu(visit, "rectifier", relu);
}

Types Normalize::infer(TypeSpan inputs) const {
  require_per_channel(inputs, epsilon);
  return {inputs[0]};
}

Tensors Normalize::gradient(const Backward& backward) const {
  const TensorSpan in = backward.inputs;
  const std::vector<bool>& wanted = backward.wanted;
  const Tensor& dy = backward.gradient();
  const Tensor inverse_spread = rsqrt(in[4] + epsilon);
  const Tensor scale = in[1] * inverse_spread;
  Tensors gradients(5);
  if (wanted[1] || wanted[4]) gradients[1] = sum(dy * (in[0] - in[3]), all_but_channels(dy)) * inverse_spread;
  if (wanted[2] || wanted[3]) gradients[2] = sum(dy, all_but_channels(dy));
  if (wanted[3]) gradients[3] = -(gradients[2] * scale);
  if (wanted[4]) gradients[4] = gradients[1] * scale * inverse_spread * -0.5;
  if (wanted[0]) gradients[0] = dy * scale;
  return gradients;
}

Kernel Normalize::prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
  const NormalizationShape shape = shape_of(inputs[0], epsilon);
  return is_fast(inputs) ? kernels::normalize(shape, relu) : reference::normalize(shape);
}

NormalizedBatch normalize_batch(const Tensor& x, const Tensor& gamma, const Tensor& beta, double epsilon,
                                BatchStatistics statistics) {
  const Replica* replica = current_replica();
  const bool pooled = replica != nullptr && replica->imposed.value_or(statistics) == BatchStatistics::synchronised;
  if (replica != nullptr && !pooled && x.count() == 0) {
    const Moments neutral{zeros_like(gamma), ones_like(gamma)};
    return {normalize(x, gamma, beta, neutral.mean, neutral.variance, epsilon), neutral};
  }
  const Tensors results = bind_all(BatchNormOp{epsilon, pooled}, std::array{x, gamma, beta});
  return {results[0], {results[1], results[2]}, pooled ? results[3] : Tensor()};
}

}  // namespace detail

BatchNormResult batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, double epsilon, Line line) {
  const detail::CalledFrom caller(line);
  const detail::NormalizedBatch batch = detail::normalize_batch(x, gamma, beta, epsilon, BatchStatistics::synchronised);
  return {batch.output, batch.moments.mean, batch.moments.variance};
}

Tensor normalize(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean, const Tensor& variance,
                 double epsilon, Line line) {
  return detail::bind(detail::Normalize{epsilon}, {x, gamma, beta, mean, variance}, line);
}

Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, double epsilon, Line line) {
  return detail::bind(detail::LayerNormOp{epsilon}, {x, gamma, beta}, line);
}

}  // namespace lockstep
