#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep {

struct PaddedBatch {
  /// [batch, length, ...]
  Tensor values;
  /// Boolean [batch, length], true where a value is no padding.
  Tensor mask;
};

/// A few lengths to pad sequences to, so that a graph step is traced once for each and not for every length that
/// comes. Pad outside the step, and give the step the mask too.
class Buckets {
 public:
  /// These lengths, in any order.
  explicit Buckets(std::vector<std::int64_t> lengths, Line line = {});
  /// Up to `count` lengths at even distances, of which the last is `longest`.
  static Buckets up_to(std::int64_t longest, std::int64_t count = 8, Line line = {});

  /// The shortest that holds `length`. More than the longest is an error.
  std::int64_t length_for(std::int64_t length, Line line = {}) const;
  /// Pads the end of [batch, length, ...] with `fill`.
  PaddedBatch pad(const Tensor& batch, double fill = 0, Line line = {}) const;
  /// Makes a batch of sequences that are [length, ...] and differ in their lengths alone.
  PaddedBatch pad(const Tensors& sequences, double fill = 0, Line line = {}) const;

 private:
  std::vector<std::int64_t> lengths_;
};

/// Boolean [batch, length] from i64 [batch]: true at the first `lengths` places of each row.
Tensor sequence_mask(const Tensor& lengths, std::int64_t length, Line line = {});

}  // namespace lockstep
