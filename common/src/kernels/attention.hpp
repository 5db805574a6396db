#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lockstep/detail/kernel.hpp"
#include "lockstep/kernels.hpp"

namespace lockstep::detail {

/// The inputs are (queries, keys, values[, mask][, draw number[, shard]]), laid out as for `dot_product_attention`. No
/// extent is 0.
struct AttentionShape {
  std::int64_t batch, queries, keys, heads, key_heads, key_size, value_size;
  double scale;
  bool causal;
  /// Along batch, heads, queries and keys; 0 where the mask repeats.
  std::optional<std::array<std::int64_t, 4>> mask_strides;
  /// A weight is dropped where its value is below this rate in a uniform draw of [batch, heads, queries, keys]. The key
  /// and the last inputs are those of `kernels::random`.
  double dropout;
  std::uint64_t random_key;
  bool sharded;
  MatmulPrecision precision = MatmulPrecision::f32;

  std::size_t draw_input() const { return mask_strides ? 4 : 3; }
  std::size_t input_count() const { return draw_input() + (dropout > 0 ? 1 : 0) + (sharded ? 1 : 0); }
  std::int64_t heads_per_key() const { return heads / key_heads; }
  /// Of the forward pass, counting the scores that a causal mask hides.
  double flops() const {
    return 2 * static_cast<double>(batch * heads * queries) * static_cast<double>(keys * (key_size + value_size));
  }

  /// Where a row starts in the queries or the result, and in the keys or values, in units of its length.
  std::int64_t query_row(std::int64_t item, std::int64_t query, std::int64_t head) const {
    return (item * queries + query) * heads + head;
  }
  std::int64_t key_row(std::int64_t item, std::int64_t key, std::int64_t key_head) const {
    return (item * keys + key) * key_heads + key_head;
  }
  /// The statistics are [batch, heads, 2, queries]: what the softmax subtracts, and the factor that it ends with.
  std::int64_t statistics_of(std::int64_t item, std::int64_t head) const { return (item * heads + head) * 2 * queries; }

  /// A query's row of the mask, which there must be.
  const std::uint8_t* mask_row(const Operands& operands, std::int64_t item, std::int64_t head,
                               std::int64_t query) const {
    const auto& strides = *mask_strides;
    return operands.input<std::uint8_t>(3) + item * strides[0] + head * strides[1] + query * strides[2];
  }
  /// `count` of a query's random values for dropout, from those of key `first` on.
  void draw_row(const Operands& operands, std::int64_t item, std::int64_t head, std::int64_t query, std::int64_t first,
                std::int64_t count, float* to) const;
};

namespace kernels {

/// inputs -> (result, statistics)
Kernel attention(const AttentionShape& shape);
/// (inputs..., the result's gradient, result, statistics) -> gradients of (queries, keys, values)
Kernel attention_gradient(const AttentionShape& shape);

}  // namespace kernels

namespace reference {

Kernel attention(const AttentionShape& shape);
Kernel attention_gradient(const AttentionShape& shape);

}  // namespace reference
}  // namespace lockstep::detail
