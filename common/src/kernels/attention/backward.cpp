#include <algorithm>

#include "kernels/attention/tiles.hpp"
#include "kernels/matmul/partial_sums.hpp"

namespace lockstep::detail::kernels {
namespace {

/// Where the batch has fewer key heads than this, their queries are cut into chunks with sums of their own.
constexpr std::int64_t wanted_tasks = 8;

/// A task takes a chunk of the query blocks of one key head, and makes their weights anew from the statistics.
class TiledAttentionGradient {
 public:
  explicit TiledAttentionGradient(const AttentionShape& shape)
      : tiles_(shape, layout_),
        key_rows_(tiles_.add_rows(1, false, layout_)),
        key_columns_(tiles_.transposed(key_rows_, layout_)),
        value_rows_(tiles_.add_rows(2, false, layout_)),
        pairs_(shape.batch * shape.key_heads),
        chunks_(std::min(divide_up(wanted_tasks, pairs_), tiles_.blocks_per_key_head())),
        workers_(static_cast<int>(std::min<std::int64_t>(workers_for_flops(2 * shape.flops()), pairs_ * chunks_))),
        keys_(side_of(shape.key_size, 1)),
        values_(side_of(shape.value_size, 2)),
        given_(tiles_.add_operand(shape.value_size, attention_tile, layout_)),
        found_at_(layout_.add(shape.key_size * attention_tile)),
        tile_at_(layout_.add(attention_tile * attention_tile)),
        statistics_at_(layout_.add(3 * attention_tile)) {}

  std::size_t scratch_bytes() const { return float_bytes(partials_.size + workers_ * layout_.size); }

  void run(const Operands& operands) const {
    run_tasks(workers_, pairs_ * chunks_, [&](std::int64_t task, std::int64_t, int worker) {
      run_chunk(operands, task / chunks_, task % chunks_,
                scratch_floats(operands) + partials_.size + worker * layout_.size);
    });
    sums_of(keys_, operands).add_up(tiles_.code, workers_);
    sums_of(values_, operands).add_up(tiles_.code, workers_);
  }

 private:
  /// The gradient of the keys or of the values: a tile times a block's rows, of queries or of the result's gradient.
  struct Side {
    std::int64_t size;
    std::size_t output;
    std::int64_t partials_at;
    BlockOperand rows;
    std::int64_t sums_at;
    std::vector<std::int64_t> sum_rows;
  };

  Side side_of(std::int64_t size, std::size_t output) {
    const std::int64_t keys = tiles_.shape.keys;
    return {size,
            output,
            partials_.add(PartialSums::rest_size(pairs_ * keys * size, chunks_)),
            tiles_.add_operand(attention_tile, size, layout_),
            layout_.add(keys * size),
            multiples(size, attention_tile)};
  }

  PartialSums sums_of(const Side& side, const Operands& operands) const {
    return {operands.output(side.output), scratch_floats(operands) + side.partials_at,
            pairs_ * tiles_.shape.keys * side.size, chunks_};
  }

  void run_chunk(const Operands& operands, std::int64_t pair, std::int64_t chunk, float* scratch) const {
    const AttentionShape& shape = tiles_.shape;
    for (const HeadRows* rows : {&key_rows_, &value_rows_}) tiles_.load_rows(*rows, operands, pair, scratch);
    if (key_columns_.at != key_rows_.at) tiles_.load_rows(key_columns_, operands, pair, scratch);
    for (const Side* side : {&keys_, &values_}) std::fill_n(scratch + side->sums_at, shape.keys * side->size, 0.0F);
    // Chunks take turns, since under a causal mask later blocks have more to do.
    for (std::int64_t index = chunk; index < tiles_.blocks_per_key_head(); index += chunks_) {
      run_block(operands, tiles_.block(pair, index), scratch);
    }
    for (const Side* side : {&keys_, &values_}) {
      const Finish none;
      float* const sums = sums_of(*side, operands)[chunk];
      for (std::int64_t key = 0; key < shape.keys; ++key) {
        tiles_.code.finish_row(scratch + side->sums_at + key * side->size, nullptr, none, side->size,
                               sums + shape.key_row(pair / shape.key_heads, key, pair % shape.key_heads) * side->size);
      }
    }
  }

  void load_block(const Operands& operands, const QueryBlock& block, float* scratch) const {
    const AttentionShape& shape = tiles_.shape;
    const float* const given = operands.input(shape.input_count());
    const float* const results = operands.input(shape.input_count() + 1);
    const float* const stored =
        operands.input(shape.input_count() + 2) + shape.statistics_of(block.item, block.head) + block.queries.first;
    const std::int64_t count = block.queries.count();
    const std::int64_t row = shape.query_row(block.item, block.queries.first, block.head);
    tiles_.load_queries(operands, block, scratch);
    tiles_.to_columns(given, shape.value_size, block, scratch + given_.at);
    tiles_.pack(given_, shape.value_size, block.padded(), scratch);
    const auto load_side = [&](const Side& side, Strided rows) {
      tiles_.code.pack(rows, count, side.size, scratch + side.rows.at, side.rows.stride);
      tiles_.pack(side.rows, count, side.size, scratch);
    };
    load_side(values_, {given + row * shape.value_size, shape.heads * shape.value_size});
    // A projection cancels against products with these rows, and so must be made of the same numbers.
    tiles_.round(values_.rows, count, shape.value_size, scratch);
    load_side(keys_, {tiles_.scaled_queries(scratch), attention_tile, true});

    float* const statistics = scratch + statistics_at_;
    std::fill_n(statistics, 3 * attention_tile, 0.0F);
    for (std::int64_t query = 0; query < count; ++query) {
      statistics[query] = stored[query];
      statistics[attention_tile + query] = stored[shape.queries + query];
      statistics[2 * attention_tile + query] =
          tiles_.weights.dot(scratch + values_.rows.at + query * values_.rows.stride,
                             results + (row + query * shape.heads) * shape.value_size, shape.value_size);
    }
  }

  void add_to(const Side& side, Range keys, const float* tile, const QueryBlock& block, float* scratch) const {
    float* const sums = scratch + side.sums_at + keys.first * side.size;
    tiles_.multiply({.rows = keys.count(),
                     .depth = block.queries.count(),
                     .columns = side.size,
                     .left = {tile, tiles_.row_starts.data(), tiles_.neighbours.data()},
                     .right = scratch + side.rows.at,
                     .right_stride = side.rows.stride,
                     .result = sums,
                     .result_rows = side.sum_rows.data(),
                     .carried = sums,
                     .intermediate = true},
                    nullptr, scratch + side.rows.packed_at, scratch);
  }

  void run_block(const Operands& operands, const QueryBlock& block, float* scratch) const {
    load_block(operands, block, scratch);
    const float* const statistics = scratch + statistics_at_;
    float* const found = scratch + found_at_;
    float* const gradients = scratch + tile_at_;
    std::fill_n(found, keys_.size * attention_tile, 0.0F);
    for (std::int64_t index = 0; index < tiles_.tile_count(block); ++index) {
      const Range keys = tiles_.tile_keys(index);
      const std::optional<ScoreTile> tile = tiles_.scores(operands, key_rows_, block, keys, scratch);
      if (!tile) continue;
      tiles_.project(value_rows_, keys, given_, block, scratch, gradients);
      tiles_.weights.differentiate(*tile, statistics, statistics + attention_tile, statistics + 2 * attention_tile,
                                   gradients);
      add_to(values_, keys, tile->scores, block, scratch);
      add_to(keys_, keys, gradients, block, scratch);
      tiles_.accumulate(key_columns_, keys, gradients, block, scratch, found);
    }
    tiles_.apply_scale(found, block);
    tiles_.from_columns(found, keys_.size, block, operands.output(0));
  }

  /// Of the chunks' sums, and of each worker's own scratch.
  ScratchLayout partials_, layout_;
  ScoreTiles tiles_;
  HeadRows key_rows_, key_columns_, value_rows_;
  std::int64_t pairs_, chunks_;
  int workers_;
  Side keys_, values_;
  BlockOperand given_;
  std::int64_t found_at_, tile_at_, statistics_at_;
};

}  // namespace

Kernel attention_gradient(const AttentionShape& shape) {
  Kernel kernel = kernel_of(std::make_shared<TiledAttentionGradient>(shape), "tiled");
  kernel.flops = 2 * shape.flops();
  return kernel;
}

}  // namespace lockstep::detail::kernels
