#include "lockstep/ops/attention.hpp"

#include <cmath>
#include <limits>

#include "kernels/attention.hpp"
#include "lockstep/detail/draw.hpp"
#include "ops/matmul.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

/// What attention and its gradient share. Their first inputs are those of `AttentionShape`.
struct AttentionSettings {
  double scale;
  bool causal;
  bool masked;
  double dropout;
  std::int64_t random_key;
  MatmulPrecision precision = matmul_precision();

  void attributes(AttributeVisitor& visit) {
    visit("scale", scale);
    visit("causal", causal);
    visit("masked", masked);
    visit_precision(visit, precision);
    if (dropout == 0) return;
    visit("dropout", dropout);
    visit("key", random_key);
  }

  std::size_t draw_input() const { return masked ? 4 : 3; }

  AttentionShape shape_of(TypeSpan inputs) const {
    const Shape& queries = inputs[0].shape;
    const Shape& values = inputs[2].shape;
    AttentionShape shape{.batch = queries[0],
                         .queries = queries[1],
                         .keys = values[1],
                         .heads = queries[2],
                         .key_heads = values[2],
                         .key_size = queries[3],
                         .value_size = values[3],
                         .scale = scale,
                         .causal = causal,
                         .dropout = dropout,
                         .random_key = static_cast<std::uint64_t>(random_key),
                         .sharded = inputs.size() > draw_input() + 1,
                         .precision = precision};
    if (!masked) return shape;
    auto& strides = shape.mask_strides.emplace();
    for (std::int64_t axis = 3, stride = 1; axis >= 0; --axis) {
      const std::int64_t extent = inputs[3].shape[static_cast<int>(axis)];
      strides[axis] = extent == 1 ? 0 : stride;
      stride *= extent;
    }
    return shape;
  }

  /// The same result from ordinary ops, which store all scores.
  Tensor decomposed(TensorSpan inputs) const {
    const UseMatmulPrecision as_fused(precision);
    const auto by_head = [&](const Tensor& x) { return swap_axes(repeat(x, inputs[0].dim(2) / x.dim(2), 2), 1, 2); };
    const Tensor queries = by_head(inputs[0] * scale);
    Tensor scores = matmul(queries, by_head(inputs[1]), {.transpose_right = true});
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    if (masked) scores = where(inputs[3], scores, hidden);
    if (causal) {
      const Tensor query_positions = reshape(arange(scores.dim(2)), {scores.dim(2), 1});
      scores = where(arange(scores.dim(3)) <= query_positions, scores, hidden);
    }
    Tensor weights = softmax(scores);
    if (dropout > 0) {
      const TensorSpan operands = inputs.subspan(draw_input());
      const DrawSource source{static_cast<std::uint64_t>(random_key), {operands.begin(), operands.end()}};
      const Tensor kept = source.uniform(weights.shape(), weights.dtype()) >= static_cast<float>(dropout);
      weights = where(kept, weights * (1 / (1 - dropout)), 0);
    }
    return swap_axes(matmul(weights, by_head(inputs[2])), 1, 2);
  }
};

/// (inputs..., the result's gradient, result, statistics) -> gradients of (queries, keys, values). The last two inputs
/// only save work: the rule treats them as functions of the first.
struct AttentionGradient {
  static constexpr std::string_view name = "attention_gradient";
  AttentionSettings settings;

  void attributes(AttributeVisitor& visit) { settings.attributes(visit); }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Numerics numerics() const { return cancelling_op; }
  Types infer(TypeSpan inputs) const { return {inputs[0], inputs[1], inputs[2]}; }
  Tensors gradient(const Backward& backward) const {
    const std::size_t count = backward.inputs.size() - 3;
    const auto first = [&](const Tensors& inputs) {
      std::vector<bool> wanted{true, true, true};
      wanted.resize(count);
      const auto plain = [&](const Tensors& own) -> Tensors { return {settings.decomposed(own)}; };
      Tensors gradients =
          pull_back(plain, TensorSpan(inputs).first(count), TensorSpan(inputs).subspan(count, 1), wanted);
      gradients.resize(3);
      return gradients;
    };
    Tensors gradients = pull_back(first, backward.inputs.first(count + 1), backward.gradients, backward.wanted);
    gradients.resize(backward.inputs.size());
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    if (any_empty(inputs)) return zeros_kernel(outputs);
    const AttentionShape shape = settings.shape_of(inputs.first(inputs.size() - 3));
    return is_fast(inputs) ? kernels::attention_gradient(shape) : reference::attention_gradient(shape);
  }
};

/// inputs -> (result, statistics)
struct Attention {
  static constexpr std::string_view name = "attention";
  AttentionSettings settings;

  void attributes(AttributeVisitor& visit) { settings.attributes(visit); }
  Traits traits() const {
    return {.keeps_inputs = Traits::all, .keeps_outputs = Traits::all, .differentiable_outputs = 1};
  }
  // The statistics hold a maximum, whose kink cancels out of everything that is computed from them.
  Numerics numerics() const { return cancelling_op.with(Kink::settled); }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs.first(3));
    const Shape& queries = inputs[0].shape;
    const Shape& keys = inputs[1].shape;
    const Shape& values = inputs[2].shape;
    const auto require_operands = [&](bool holds, std::string_view need) {
      require(holds, "queries ", queries, ", keys ", keys, " and values ", values, " need ", need);
    };
    require_operands(queries.rank() == 4 && keys.rank() == 4 && values.rank() == 4,
                     "the axes [batch, length, heads, size]");
    require_operands(keys[0] == queries[0] && values[0] == queries[0], "one batch size");
    require_operands(values[1] == keys[1] && values[2] == keys[2], "as many values as keys, in as many heads");
    require_operands(keys[3] == queries[3] && keys[3] > 0, "keys of the queries' size, at least 1");
    require_operands(keys[2] > 0 && queries[2] % keys[2] == 0, "key heads that divide the queries' heads");
    require(settings.dropout >= 0 && settings.dropout < 1, "the dropout rate must be at least 0 and below 1, not ",
            settings.dropout);
    require((settings.dropout > 0) == (inputs.size() > settings.draw_input()), "dropout needs a `random` stream");
    if (settings.masked) {
      const Shape scores{queries[0], queries[2], queries[1], keys[1]};
      bool fits = inputs.size() > 3 && inputs[3].dtype == DType::boolean && inputs[3].shape.rank() == 4;
      for (int axis = 0; fits && axis < 4; ++axis)
        fits = inputs[3].shape[axis] == 1 || inputs[3].shape[axis] == scores[axis];
      require(fits, "the mask must be boolean and ", scores, ", where any extent may be 1, but is ",
              inputs[std::min<std::size_t>(3, inputs.size() - 1)]);
    }
    return {{inputs[0].dtype, with_extent(queries, 3, values[3])},
            {inputs[0].dtype, {queries[0], queries[2], 2, queries[1]}}};
  }
  Tensors gradient(const Backward& backward) const {
    Tensors operands(backward.inputs.begin(), backward.inputs.end());
    operands.insert(operands.end(), {backward.gradient(), stop_gradient(backward.outputs[0]), backward.outputs[1]});
    Tensors gradients = bind_all(AttentionGradient{settings}, operands);
    gradients.resize(backward.inputs.size());
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const {
    if (any_empty(inputs)) return zeros_kernel(outputs);
    return (is_fast(inputs) ? kernels::attention : reference::attention)(settings.shape_of(inputs));
  }
};

}  // namespace
}  // namespace detail

Tensor dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                             const AttentionOptions& options, Line line) {
  const detail::CalledFrom caller(line);
  Tensors operands{queries, keys, values};
  if (options.mask.defined()) operands.push_back(options.mask);
  const bool draws = options.dropout > 0 && options.random != nullptr;
  const detail::DrawSource source = draws ? detail::DrawSource::next_of(*options.random) : detail::DrawSource();
  operands.insert(operands.end(), source.operands.begin(), source.operands.end());
  const double scale =
      options.scale.value_or(1 / std::sqrt(static_cast<double>(queries.rank() == 4 ? queries.dim(3) : 1)));
  const detail::AttentionSettings settings{scale, options.causal, options.mask.defined(), options.dropout,
                                           static_cast<std::int64_t>(source.key)};
  return detail::bind_all(detail::Attention{settings}, operands).front();
}

}  // namespace lockstep
