#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/layers/dense.hpp"
#include "lockstep/layers/dropout.hpp"

namespace lockstep {

struct MultiHeadAttentionOptions {
  std::int64_t heads = 0;
  /// Of one head's queries and keys.
  std::int64_t key_size = 0;
  /// Of one head's values; `key_size` unless given.
  std::optional<std::int64_t> value_size = std::nullopt;
  /// Of the result; heads * value_size unless given.
  std::optional<std::int64_t> units = std::nullopt;
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// The rate at which attention weights are dropped.
  double dropout = 0;
  bool use_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer bias_initializer = initializers::zeros();
  /// How many heads the keys and values have, each shared by neighbouring heads of the queries; `heads` unless given.
  std::optional<std::int64_t> key_heads = std::nullopt;
};

/// What the queries attend to. Any of these may be left out.
struct Attend {
  /// [batch, keys, channels]; the queries unless given.
  Tensor keys = {};
  /// [batch, keys, channels]; the keys unless given.
  Tensor values = {};
  /// Boolean, true where a query may look: [batch, queries, keys] or [batch, heads, queries, keys], where any extent
  /// may be 1. A query that may look nowhere attends to zeros.
  Tensor mask = {};
};

namespace detail {
/// What `load_pytorch` tells `save_pytorch` of an attention layer.
struct StoredProjections {
  /// Whether the file had the projections apart, as BERT does.
  mutable bool were_apart = false;
};
}  // namespace detail

/// Scaled dot-product attention from [batch, queries, channels] to [batch, queries, units]. Its projections are the
/// dense layers "query", "key", "value" and "output", with the heads side by side.
class MultiHeadAttention : public Layer<MultiHeadAttention>, public detail::StoredProjections, detail::BuiltIn {
 public:
  using Options = MultiHeadAttentionOptions;
  explicit MultiHeadAttention(Options options);

  Tensor forward(const Tensor& queries, Phase phase) { return forward(queries, Attend{}, phase); }
  Tensor forward(const Tensor& queries, const Attend& to, Phase phase);

 private:
  Options options_;
  Dense& query_;
  Dense& key_;
  Dense& value_;
  Dense& output_;
  Dropout& dropout_;
};

}  // namespace lockstep
