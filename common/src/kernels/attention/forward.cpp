#include <algorithm>
#include <limits>

#include "kernels/attention/tiles.hpp"

namespace lockstep::detail::kernels {
namespace {

/// A task takes one block of queries past all keys, and corrects its sums whenever a larger score turns up.
class TiledAttention {
 public:
  explicit TiledAttention(const AttentionShape& shape)
      : tiles_(shape, layout_),
        keys_(tiles_.add_rows(1, false, layout_)),
        values_(tiles_.add_rows(2, true, layout_)),
        workers_(workers_for_flops(shape.flops())),
        results_at_(layout_.add(shape.value_size * attention_tile)),
        softmax_at_(layout_.add(3 * attention_tile)) {}

  std::size_t scratch_bytes() const { return float_bytes(workers_ * layout_.size); }

  void run(const Operands& operands) const {
    const std::int64_t blocks = tiles_.blocks_per_key_head();
    const std::int64_t tasks = tiles_.shape.batch * tiles_.shape.key_heads * blocks;
    run_tasks(workers_, tasks, [&](std::int64_t task, std::int64_t previous, int worker) {
      float* const scratch = scratch_floats(operands) + worker * layout_.size;
      if (previous < 0 || previous / blocks != task / blocks) {
        for (const HeadRows* rows : {&keys_, &values_}) tiles_.load_rows(*rows, operands, task / blocks, scratch);
      }
      attend(operands, tiles_.block(task / blocks, task % blocks), scratch);
    });
  }

 private:
  void attend(const Operands& operands, const QueryBlock& block, float* scratch) const {
    const AttentionShape& shape = tiles_.shape;
    float* const results = scratch + results_at_;
    const RunningSoftmax softmax{scratch + softmax_at_, scratch + softmax_at_ + attention_tile,
                                 scratch + softmax_at_ + 2 * attention_tile};
    std::fill_n(results, shape.value_size * attention_tile, 0.0F);
    std::fill_n(softmax.largest, attention_tile, -std::numeric_limits<float>::infinity());
    std::fill_n(softmax.sum, attention_tile, 0.0F);
    tiles_.load_queries(operands, block, scratch);
    for (std::int64_t index = 0; index < tiles_.tile_count(block); ++index) {
      const Range keys = tiles_.tile_keys(index);
      const std::optional<ScoreTile> tile = tiles_.scores(operands, keys_, block, keys, scratch);
      if (!tile) continue;
      tiles_.weights.advance(*tile, softmax);
      if (index > 0) tiles_.weights.scale(results, shape.value_size, block.padded(), softmax.correction);
      tiles_.accumulate(values_, keys, tile->scores, block, scratch, results);
    }
    tiles_.weights.finish(softmax, block.padded());
    tiles_.weights.scale(results, shape.value_size, block.padded(), softmax.sum);
    tiles_.from_columns(results, shape.value_size, block, operands.output(0));
    float* const statistics = operands.output(1) + shape.statistics_of(block.item, block.head) + block.queries.first;
    std::copy_n(softmax.largest, block.queries.count(), statistics);
    std::copy_n(softmax.sum, block.queries.count(), statistics + shape.queries);
  }

  ScratchLayout layout_;
  ScoreTiles tiles_;
  HeadRows keys_, values_;
  int workers_;
  std::int64_t results_at_, softmax_at_;
};

}  // namespace

Kernel attention(const AttentionShape& shape) {
  Kernel kernel = kernel_of(std::make_shared<TiledAttention>(shape), "tiled");
  kernel.flops = shape.flops();
  return kernel;
}

}  // namespace lockstep::detail::kernels
