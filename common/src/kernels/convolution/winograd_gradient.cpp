#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/tiles.hpp"
#include "kernels/matmul/partial_sums.hpp"

namespace lockstep::detail::kernels {
namespace {

/// The transformed tiles of one block, beside resident sums.
constexpr std::int64_t gradient_block_floats = 96 << 10;
/// Few channels at a time leave room for many tiles, which are the depth of the products.
constexpr std::int64_t resident_slice = 32;

/// At each point, the transformed source tiles, transposed, times the transformed tiles of the result's gradient.
///
/// A task takes a chunk of the tiles and a share of the channels. Small sums are resident: it keeps them in its cache
/// and transforms them back once. Of large ones it transforms a cache-sized piece back after each large block of tiles.
class WinogradWeightGradient {
 public:
  WinogradWeightGradient(const Correlation& correlation, const Scheme& scheme)
      : scheme_(scheme),
        filters_(correlation.filters),
        size_(correlation.tap_count * correlation.channels * filters_),
        tiles_(tile_count(correlation, scheme)),
        workers_(workers_for_flops(correlation.flops / 2)),
        resident_(weights_are_resident(correlation, scheme)),
        source_is_larger_(correlation.channels * area(correlation.step) >= filters_) {
    slice_ = even_block(correlation.channels, resident_ ? resident_slice : streamed_block, line);
    panel_ = even_block(filters_, streamed_block, line);
    phase_ = tile_phases(correlation, scheme, slice_).front();
    const std::int64_t slices = std::ssize(phase_.slices);
    const std::int64_t panels = divide_up(filters_, panel_);

    // Each chunk transforms its own sums back, and each share of the channels transforms all of the gradient's tiles.
    const bool halves = tiles_ >= 64 && (resident_ || slices % 2 == 1);
    const std::int64_t chunks = chunks_for(std::max<std::int64_t>(tiles_ / 512, halves ? 2 : 1), size_);
    const Size2 grid = phase_.result.tiling.grid;
    const std::int64_t most =
        resident_ ? std::max<std::int64_t>(gradient_block_floats / (scheme.points() * (slice_ + panels * panel_)), 16)
                  : streamed_block;
    block_ = tile_block(divide_up(tiles_, chunks), most, grid);
    chunks_ = std::min(chunks, divide_up(tiles_, block_));
    slice_shares_ = std::min(shares_beside(chunks_, workers_), slices);

    source_stride_ = spread_stride(block_ * source_row());
    gradient_stride_ = spread_stride(block_ * panel_);
    sum_stride_ = spread_stride(slice_ * panel_);
    source_at_ = layout_.add(scheme.points() * source_stride_);
    gradient_at_ = layout_.add(panels * scheme.points() * gradient_stride_);
    sums_at_ = layout_.add((resident_ ? slices * panels : 1) * scheme.points() * sum_stride_);
    channels_ = multiples(1, slice_);
    source_tiles_ = multiples(source_row(), block_);
    sum_rows_ = multiples(panel_, slice_);
  }

  std::size_t scratch_bytes() const {
    return float_bytes(workers_ * layout_.size + PartialSums::rest_size(size_, chunks_));
  }

  void run(const Operands& operands) const {
    const PartialSums sums{operands.output(0), scratch_floats(operands) + workers_ * layout_.size, size_, chunks_};
    run_tasks(workers_, chunks_ * slice_shares_, [&](std::int64_t task, std::int64_t, int worker) {
      const Range blocks = share_of(divide_up(tiles_, block_), chunks_, task / slice_shares_);
      for (std::int64_t block = blocks.first; block < blocks.end; ++block) {
        add_block(operands,
                  {.tiles = block_of(tiles_, block_, block),
                   .slices = share_of(std::ssize(phase_.slices), slice_shares_, task % slice_shares_),
                   .first = block == blocks.first,
                   .last = block + 1 == blocks.end},
                  scratch_floats(operands) + worker * layout_.size, sums[task / slice_shares_]);
      }
    });
    sums.add_up(code_, workers_);
  }

 private:
  struct Block {
    Range tiles;
    Range slices;
    /// Among the chunk's blocks.
    bool first, last;
  };

  std::int64_t source_row() const { return slice_ > 32 ? spread_stride(slice_) : slice_; }

  Planes gradient_planes(float* scratch, std::int64_t filter) const {
    return {scratch + gradient_at_ + filter / panel_ * scheme_.points() * gradient_stride_, gradient_stride_, panel_};
  }

  /// The next block of the larger input.
  Lookahead next_pixels(const Operands& operands, const Block& block) const {
    const std::int64_t turns = scheme_.points() * block.slices.count() * divide_up(filters_, panel_) *
                               code_.turns(slice_, block.tiles.count(), panel_);
    const Range next{block.tiles.end, std::min(block.tiles.end + block_, tiles_)};
    if (source_is_larger_) {
      return phase_.slices.front().source.ahead(operands.input(0), next, scheme_.tile + scheme_.window - 1, turns);
    }
    return phase_.result.ahead(operands.input(1), next, scheme_.tile, turns);
  }

  void add_block(const Operands& operands, const Block& block, float* scratch, float* weights) const {
    for (std::int64_t filter = 0; filter < filters_; filter += panel_) {
      scheme_.from_result(operands.input(1) + filter, phase_.result.tiling, block.tiles,
                          std::min(panel_, filters_ - filter), gradient_planes(scratch, filter));
    }
    Lookahead ahead = next_pixels(operands, block);

    const Planes source{scratch + source_at_, source_stride_, source_row()};
    Planes sums{scratch + sums_at_, sum_stride_, panel_};
    for (std::int64_t index = block.slices.first; index < block.slices.end; ++index) {
      const Slice& slice = phase_.slices[index];
      scheme_.from_source(operands.input(0) + slice.source.start, slice.source.tiling, block.tiles, slice.channels,
                          source);
      for (std::int64_t filter = 0; filter < filters_; filter += panel_) {
        const std::int64_t columns = std::min(panel_, filters_ - filter);
        const Planes gradient = gradient_planes(scratch, filter);
        for (std::int64_t point = 0; point < scheme_.points(); ++point) {
          code_.multiply({.rows = slice.channels,
                          .depth = block.tiles.count(),
                          .columns = round_up(columns, code_.lanes),
                          .left = {source.plane(point), channels_.data(), source_tiles_.data()},
                          .right = gradient.plane(point),
                          .right_stride = panel_,
                          .result = sums.plane(point),
                          .result_rows = sum_rows_.data(),
                          .carried = resident_ && !block.first ? sums.plane(point) : nullptr,
                          .lookahead = &ahead,
                          .intermediate = true});
        }
        if (!resident_ || block.last) {
          scheme_.to_weights(sums, slice.weights.tiling, {0, slice.channels}, columns, !resident_ && !block.first, {},
                             weights + slice.weights.start + filter);
        }
        if (resident_) sums.data = sums.plane(scheme_.points());
      }
    }
  }

  const Microkernels& code_ = microkernels();
  const Scheme& scheme_;
  std::int64_t filters_;
  std::int64_t size_;
  std::int64_t tiles_;
  int workers_;
  bool resident_;
  bool source_is_larger_;
  /// How many channels, filters and tiles go into one product.
  std::int64_t slice_, panel_, block_;
  std::int64_t slice_shares_, chunks_;
  TiledPhase phase_;
  std::int64_t source_stride_, gradient_stride_, sum_stride_;
  ScratchLayout layout_;
  std::int64_t source_at_, gradient_at_, sums_at_;
  std::vector<std::int64_t> channels_, source_tiles_, sum_rows_;
};

}  // namespace

Kernel winograd_weight_gradient(const Correlation& correlation, const Scheme& scheme) {
  return kernel_of(std::make_shared<WinogradWeightGradient>(correlation, scheme), name_of(scheme));
}

}  // namespace lockstep::detail::kernels
