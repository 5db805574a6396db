#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/attention.hpp"
#include "kernels/attention/weights.hpp"
#include "kernels/bf16/products.hpp"
#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/microkernels.hpp"

namespace lockstep::detail::kernels {

/// Up to a tile's queries of one head.
struct QueryBlock {
  std::int64_t item;
  std::int64_t head;
  Range queries;

  std::int64_t padded() const { return round_up(queries.count(), line); }
};

/// A head's keys or values, tile after tile in a worker's scratch, where the head's rows would crowd into a few sets of
/// the cache. For bf16 they are packed, as the left operand that they are, or with `transposed` that their transpose
/// is.
struct HeadRows {
  std::size_t input;
  std::int64_t size;
  bool transposed;
  std::int64_t at, tile_stride;
  std::vector<std::int64_t> starts;

  std::int64_t tile_at(Range keys) const { return at + keys.first / attention_tile * tile_stride; }
};

/// A right operand that all tiles of a block use, in a worker's scratch. For bf16 it is packed once.
struct BlockOperand {
  std::int64_t at, stride, packed_at;
};

/// What attention and its gradient both do, in a worker's `scratch`: make the scores of a block of queries, tile by
/// tile. A "column" matrix has a column for each query of the block, and rows `attention_tile` apart.
class ScoreTiles {
 public:
  ScoreTiles(const AttentionShape& given, ScratchLayout& layout);

  /// Of the keys, which are input 1, or the values, which are input 2.
  HeadRows add_rows(std::size_t input, bool transposed, ScratchLayout& layout) const;
  /// For rows that are wanted both ways. In f32 they are the same.
  HeadRows transposed(const HeadRows& rows, ScratchLayout& layout) const;
  BlockOperand add_operand(std::int64_t depth, std::int64_t columns, ScratchLayout& layout) const;

  std::int64_t query_blocks() const { return divide_up(shape.queries, attention_tile); }
  /// The blocks of all heads that share a key head are numbered together.
  std::int64_t blocks_per_key_head() const { return shape.heads_per_key() * query_blocks(); }
  /// `pair` numbers the key heads through the batch.
  QueryBlock block(std::int64_t pair, std::int64_t index) const;
  /// The tiles past these are all hidden.
  std::int64_t tile_count(const QueryBlock& block) const;
  Range tile_keys(std::int64_t tile) const { return block_of(shape.keys, attention_tile, tile); }

  void load_rows(const HeadRows& rows, const Operands& operands, std::int64_t pair, float* scratch) const;
  /// Call it once the operand is written.
  void pack(const BlockOperand& operand, std::int64_t depth, std::int64_t columns, float* scratch) const;
  /// Gives it, in place, the values that a product takes it for.
  void round(const BlockOperand& operand, std::int64_t depth, std::int64_t columns, float* scratch) const;
  /// The columns that `load_queries` leaves.
  const float* scaled_queries(const float* scratch) const { return scratch + queries_.at; }
  void load_queries(const Operands& operands, const QueryBlock& block, float* scratch) const;
  /// With hidden scores at minus infinity; nothing if all are hidden.
  std::optional<ScoreTile> scores(const Operands& operands, const HeadRows& rows, const QueryBlock& block, Range keys,
                                  float* scratch) const;

  /// Between a tensor with `size` values per query and head, and columns.
  void to_columns(const float* tensor, std::int64_t size, const QueryBlock& block, float* columns) const;
  void from_columns(const float* columns, std::int64_t size, const QueryBlock& block, float* tensor) const;
  void apply_scale(float* columns, const QueryBlock& block) const;
  /// At the shape's precision. bf16 reads the packed operands that are given, and else a plain left one.
  void multiply(const MatmulBlock& block, const float* packed_left, const float* packed_right, float* scratch) const;
  /// tile[key] = rows[key] * columns
  void project(const HeadRows& rows, Range keys, const BlockOperand& columns, const QueryBlock& block, float* scratch,
               float* tile) const;
  /// columns += rows^T * tile, for `transposed` rows
  void accumulate(const HeadRows& rows, Range keys, const float* tile, const QueryBlock& block, float* scratch,
                  float* columns) const;

  const Microkernels& code = microkernels();
  const WeightRoutines& weights = weight_routines();
  const AttentionShape shape;
  /// Multiples of 1 and of `attention_tile`.
  const std::vector<std::int64_t> neighbours, row_starts;

 private:
  enum class Visible { none, some, all };

  Visible visible_in_mask(const Operands& operands, const QueryBlock& block, Range keys) const;
  void apply_mask(const Operands& operands, const QueryBlock& block, Range keys, float* scores) const;
  const float* draw(const Operands& operands, const QueryBlock& block, Range keys, float* scratch) const;

  std::optional<Bf16Products> bf16_;
  std::vector<float> scales_;
  BlockOperand queries_;
  std::int64_t scores_at_, draws_at_;
};

}  // namespace lockstep::detail::kernels
