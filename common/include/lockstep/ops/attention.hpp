#pragma once

#include <optional>

#include "lockstep/tensor.hpp"

namespace lockstep {

class Random;

struct AttentionOptions {
  /// Boolean, true where a query may look: [batch, heads, queries, keys], where any extent may be 1. A query that may
  /// look nowhere attends to zeros.
  Tensor mask = {};
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// The factor on the scores; 1 / sqrt(key size) unless given.
  std::optional<double> scale = std::nullopt;
  /// The rate at which weights are dropped. Above 0 it needs `random`, from which each call takes one draw.
  double dropout = 0;
  Random* random = nullptr;
};

/// softmax(scale * queries keys^T) values, for each head. `queries` are [batch, queries, heads, key size], `keys` are
/// [batch, keys, key heads, key size] and `values` [batch, keys, key heads, value size]; the result is [batch, queries,
/// heads, value size]. With fewer key heads than heads, neighbouring heads share one.
///
/// It and its first gradient never store the scores, so their memory is linear in the length. Higher gradients do.
Tensor dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                             const AttentionOptions& options = {}, Line line = {});

}  // namespace lockstep
