#pragma once

#include <cstdint>

#include "lockstep/variable.hpp"

namespace lockstep {

/// The keys and values that one attention layer has seen, for generating token by token. Its shapes are fixed by its
/// capacity and its length is a variable, so a graph step is traced once however many tokens follow. It belongs to no
/// model, and so is in no checkpoint. Make it outside any step.
class KeyValueCache {
 public:
  /// For this many tokens of each sequence.
  explicit KeyValueCache(std::int64_t capacity, Line line = {});

  /// The i64 positions that the next `count` tokens will have.
  Tensor positions(std::int64_t count, Line line = {}) const;
  /// Appends the keys and values, and gives the causal `dot_product_attention` of the queries to all that it holds. All
  /// three are [batch, count, heads, size], and the first call fixes all but the count. Beyond the capacity it is an
  /// error.
  Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, Line line = {});
  /// Empties it for other sequences.
  void reset(Line line = {});

 private:
  Tensor append(Variable& stored, const char* name, const Tensor& added, const Tensor& places) const;

  std::int64_t capacity_;
  Variable length_;
  Variable keys_;
  Variable values_;
};

}  // namespace lockstep
