#include "lockstep/layers/attention.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace {

using detail::text;

constexpr std::string_view attention_name = "attention";

/// Checks the options and fills in those that were left out.
MultiHeadAttentionOptions completed(MultiHeadAttentionOptions options, const Module& layer) {
  const detail::OptionCheck check(attention_name, layer);
  check.at_least_one("heads", options.heads);
  check.at_least_one("key_size", options.key_size);
  options.key_heads = options.key_heads.value_or(options.heads);
  check.at_least_one("key_heads", *options.key_heads);
  check.divides("key_heads", *options.key_heads, "heads", options.heads);
  options.value_size = options.value_size.value_or(options.key_size);
  check.at_least_one("value_size", *options.value_size);
  options.units = options.units.value_or(Shape{options.heads, *options.value_size}.count());
  check.at_least_one("units", *options.units);
  check.below_one("dropout", options.dropout);
  return options;
}

Dense& add_projection(Module& layer, const char* name, const MultiHeadAttentionOptions& options, const Shape& units) {
  return layer.add<Dense>({name, layer.line()},
                          {units.count(), options.use_bias, options.kernel_initializer, options.bias_initializer});
}

Tensor split_heads(const Tensor& x, std::int64_t heads) {
  return reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

void check_inputs(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  for (const Tensor* x : {&queries, &keys, &values})
    detail::require_rank(attention_name, *x, 3, "[batch, length, channels]");
  if (keys.dim(0) != queries.dim(0) || values.dim(0) != queries.dim(0) || values.dim(1) != keys.dim(1)) {
    detail::fail(attention_name, text("queries ", queries.shape(), ", keys ", keys.shape(), " and values ",
                                      values.shape(), " need one batch size, and the last two one length"));
  }
}

/// The caller's mask, with as many axes as the `scores`.
Tensor checked_mask(const Tensor& given, const Shape& scores) {
  Tensor mask = given.rank() == 3 ? expand_dims(given, 1) : given;
  bool fits = mask.dtype() == DType::boolean && mask.rank() == scores.rank();
  for (int axis = 0; fits && axis < scores.rank(); ++axis) fits = mask.dim(axis) == 1 || mask.dim(axis) == scores[axis];
  if (!fits) {
    detail::fail(attention_name, text("the mask must be boolean and ", Shape{scores[0], scores[2], scores[3]}, " or ",
                                      scores, ", where any extent may be 1, but is ", given.type()));
  }
  return mask;
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(Options options)
    : options_(completed(std::move(options), *this)),
      query_(add_projection(*this, "query", options_, {options_.heads, options_.key_size})),
      key_(add_projection(*this, "key", options_, {*options_.key_heads, options_.key_size})),
      value_(add_projection(*this, "value", options_, {*options_.key_heads, *options_.value_size})),
      output_(add_projection(*this, "output", options_, {*options_.units})),
      dropout_(add<Dropout>({"dropout", line()}, {options_.dropout})) {}

Tensor MultiHeadAttention::forward(const Tensor& queries, const Attend& to, Phase phase) {
  const Tensor& keys = to.keys.defined() ? to.keys : queries;
  const Tensor& values = to.values.defined() ? to.values : keys;
  check_inputs(queries, keys, values);
  const std::int64_t heads = options_.heads;
  const Tensor mask =
      to.mask.defined() ? checked_mask(to.mask, {queries.dim(0), heads, queries.dim(1), keys.dim(1)}) : Tensor();
  const Tensor query = split_heads(query_(queries), heads);
  const Tensor key = split_heads(key_(keys), *options_.key_heads);
  const Tensor value = split_heads(value_(values), *options_.key_heads);
  const Tensor attended = dot_product_attention(query, key, value,
                                                {.mask = mask,
                                                 .causal = options_.causal,
                                                 .dropout = phase == Phase::eval ? 0 : options_.dropout,
                                                 .random = &dropout_.mask_});
  return output_(reshape(attended, {queries.dim(0), queries.dim(1), heads * *options_.value_size}));
}

}  // namespace lockstep
