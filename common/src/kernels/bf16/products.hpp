#pragma once

#include "kernels/bf16/instructions.hpp"
#include "kernels/matmul.hpp"
#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {

/// result = finish(left * right + carried), with the operands rounded to bf16.
struct Bf16Product {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  Strided left;
  Strided right;
  /// What `Bf16Products` has packed an operand into, which is then not read. Optional.
  const float* packed_left = nullptr;
  const float* packed_right = nullptr;
  float* result;
  std::int64_t result_stride;
  /// Laid out as the result, which it may be. Optional.
  const float* carried = nullptr;
  Finish finish;
  /// Whether the result, and the right operand, are likely to be out of the caches.
  bool fetches_result = false;
  bool fetches_right = false;
};

/// Runs products of up to the given extents on one thread, in that thread's part of the scratch memory.
class Bf16Products {
 public:
  Bf16Products(std::int64_t rows, std::int64_t depth, std::int64_t columns, ScratchLayout& layout,
               const Bf16Instructions& instructions = bf16_instructions());

  void multiply(const Bf16Product& product, float* scratch) const;

  /// The floats that an operand takes when it is packed. Those of a right one lie tile after tile.
  std::int64_t left_size(std::int64_t rows, std::int64_t depth) const {
    return divide_up(depth, depth_block_) * round_up(rows, row_unit) * left_stride_;
  }
  static std::int64_t right_size(std::int64_t depth, std::int64_t columns) {
    return round_up(depth, chunk_terms) / 2 * round_up(columns, pair_columns);
  }
  void pack_left(Strided left, std::int64_t rows, std::int64_t depth, float* to, float* scratch) const;
  void pack_right(Strided right, std::int64_t depth, std::int64_t columns, float* to) const;
  /// To floats. Each row needs room for whole chunks.
  void round_in_place(float* data, std::int64_t stride, std::int64_t rows, std::int64_t columns) const {
    vectors_.round_rows(Pairing::none, data, stride, rows, columns, data, stride);
  }
  Pairing pairing() const { return instructions_.right; }

 private:
  Fetcher right_fetcher(const Bf16Product& product, std::int64_t pass, std::int64_t number) const;

  const Microkernels& code_ = microkernels();
  const Bf16Vectors& vectors_ = bf16_vectors();
  Bf16Instructions instructions_;
  std::int64_t depth_block_;
  std::int64_t left_stride_;
  /// From the sums of one panel to those of the next, which take the same place if one pass finishes them.
  std::int64_t sums_stride_;
  std::int64_t left_at_, panel_at_, sums_at_;
};

/// With `packed_ahead` it wants its right operand packed.
Kernel bf16_matmul(const MatmulShape& shape, Addend addend, FusedRelu relu, bool packed_ahead, Threads threads);

}  // namespace lockstep::detail::kernels
