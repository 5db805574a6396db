#include <numeric>
#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/tiles.hpp"
#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {
namespace {

/// The transformed tiles of one block, beside resident weights.
constexpr std::int64_t block_floats = 64 << 10;

Packing transposed_taps(const Correlation& correlation, const Microkernels& code) {
  const std::int64_t size = correlation.channels * correlation.filters;
  const int workers = workers_for(correlation.tap_count * size, 1 << 15);
  const auto pack = [=, &code](const Operands& operands) {
    parallel_ranges(workers, correlation.tap_count, [&](std::int64_t first, std::int64_t end, int) {
      for (std::int64_t tap = first; tap < end; ++tap) {
        code.transpose(operands.input(0) + tap * size, correlation.channels, correlation.channels, correlation.filters,
                       operands.output(0) + tap * size, correlation.filters);
      }
    });
  };
  return {.input = 1,
          .key = packing_key("transposed taps", {correlation.tap_count, correlation.channels, correlation.filters}),
          .bytes = float_bytes(correlation.tap_count * size),
          .run = pack};
}

/// A task takes a block of tiles of one phase through all three steps, so no worker waits for another.
///
/// Transformed weights are four to six times the size of the weights and last one step, so they are never stored.
/// Small ones are resident: a worker makes them once and keeps them in its cache, beside a small block of tiles. Large
/// ones are made again for each large block, a cache-sized piece at a time.
class WinogradCorrelation {
 public:
  WinogradCorrelation(const Correlation& correlation, const Scheme& scheme, const Epilogue& epilogue)
      : scheme_(scheme),
        epilogue_(epilogue),
        filters_(correlation.filters),
        tiles_(tile_count(correlation, scheme)),
        workers_(workers_for_flops(correlation.flops / 2)),
        resident_(weights_are_resident(correlation, scheme)),
        source_is_larger_(correlation.channels * area(correlation.step) >= filters_) {
    slice_ = even_block(correlation.channels, resident_ ? most_tile_channels : streamed_block, line);
    panel_ = even_block(filters_, resident_ ? most_tile_channels : streamed_block, line);
    phases_ = tile_phases(correlation, scheme, slice_);
    const std::int64_t slices = std::ssize(phases_.front().slices);
    const std::int64_t panels = divide_up(filters_, panel_);

    const std::int64_t shares = workers_ / std::gcd<std::int64_t>(std::ssize(phases_), workers_);
    // Workers that share the filters each transform all tiles, and those that share the tiles all weights.
    filter_shares_ = resident_ || tiles_ >= streamed_block / 2 * shares ? 1 : largest_divisor(shares, panels);
    const std::int64_t most =
        resident_ ? std::max<std::int64_t>(block_floats / (scheme.points() * (slices * slice_ + panel_)), 16)
                  : streamed_block;
    block_ = tile_block(divide_up(tiles_, shares / filter_shares_), most, phases_.front().result.tiling.grid);

    source_stride_ = spread_stride(block_ * slice_);
    weight_stride_ = spread_stride(slice_ * panel_);
    sum_stride_ = spread_stride(block_ * panel_);
    source_at_ = layout_.add(slices * scheme.points() * source_stride_);
    weights_at_ = layout_.add((resident_ ? slices * panels : 1) * scheme.points() * weight_stride_);
    sums_at_ = layout_.add(scheme.points() * sum_stride_);
    source_rows_ = multiples(slice_, block_);
    channels_ = multiples(1, slice_);
    sum_rows_ = multiples(panel_, block_);
  }

  std::size_t scratch_bytes() const { return float_bytes(workers_ * layout_.size); }

  void run(const Operands& operands) const {
    const std::int64_t blocks = divide_up(tiles_, block_);
    const std::int64_t parts = std::ssize(phases_) * filter_shares_;
    run_tasks(workers_, parts * blocks, [&](std::int64_t task, std::int64_t previous, int worker) {
      // Consecutive tasks share their weights if those are resident, and else their pixels.
      const std::int64_t part = resident_ ? task / blocks : task % parts;
      const std::int64_t block = resident_ ? task % blocks : task / parts;
      run_task(operands, phases_[part / filter_shares_], block_of(tiles_, block_, block),
               share_of(filters_, filter_shares_, part % filter_shares_, panel_),
               resident_ && previous >= 0 && previous / blocks == part,
               scratch_floats(operands) + worker * layout_.size);
    });
  }

 private:
  Planes source_planes(float* scratch, std::int64_t slice) const {
    return {scratch + source_at_ + slice * scheme_.points() * source_stride_, source_stride_, slice_};
  }

  /// The next block's source or this block's result, whichever is larger.
  Lookahead next_pixels(const Operands& operands, const TiledPhase& phase, Range tiles, std::int64_t columns) const {
    const std::int64_t turns = scheme_.points() * std::ssize(phase.slices) * divide_up(columns, panel_) *
                               code_.turns(tiles.count(), slice_, panel_);
    if (source_is_larger_) {
      return phase.slices.front().source.ahead(operands.input(0), {tiles.end, std::min(tiles.end + block_, tiles_)},
                                               scheme_.tile + scheme_.window - 1, turns);
    }
    return phase.result.ahead(operands.output(0), tiles, scheme_.tile, turns);
  }

  void run_task(const Operands& operands, const TiledPhase& phase, Range tiles, Range filters, bool has_weights,
                float* scratch) const {
    const std::int64_t slices = std::ssize(phase.slices);
    for (std::int64_t index = 0; index < slices; ++index) {
      const auto& [source, weights, channels] = phase.slices[index];
      scheme_.from_source(operands.input(0) + source.start, source.tiling, tiles, channels,
                          source_planes(scratch, index));
    }
    Lookahead ahead = next_pixels(operands, phase, tiles, filters.count());

    const Planes sums{scratch + sums_at_, sum_stride_, panel_};
    Planes weights{scratch + weights_at_, weight_stride_, panel_};
    for (std::int64_t filter = filters.first; filter < filters.end; filter += panel_) {
      const std::int64_t columns = std::min(panel_, filters.end - filter);
      for (std::int64_t index = 0; index < slices; ++index) {
        const Slice& slice = phase.slices[index];
        if (!has_weights) {
          scheme_.from_weights(operands.input(1) + slice.weights.start + filter, slice.weights.tiling,
                               {0, slice.channels}, columns, weights);
        }
        for (std::int64_t point = 0; point < scheme_.points(); ++point) {
          code_.multiply({.rows = tiles.count(),
                          .depth = slice.channels,
                          .columns = round_up(columns, code_.lanes),
                          .left = {source_planes(scratch, index).plane(point), source_rows_.data(), channels_.data()},
                          .right = weights.plane(point),
                          .right_stride = panel_,
                          .result = sums.plane(point),
                          .result_rows = sum_rows_.data(),
                          .carried = index > 0 ? sums.plane(point) : nullptr,
                          .lookahead = &ahead,
                          .intermediate = true});
        }
        if (resident_) weights.data = weights.plane(scheme_.points());
      }
      scheme_.to_result(sums, phase.result.tiling, tiles, columns, false,
                        finish_of(epilogue_, operands).from_column(filter),
                        operands.output(0) + phase.result.start + filter);
    }
  }

  const Microkernels& code_ = microkernels();
  const Scheme& scheme_;
  Epilogue epilogue_;
  std::int64_t filters_;
  std::int64_t tiles_;
  int workers_;
  bool resident_;
  bool source_is_larger_;
  /// How many channels, filters and tiles go into one product.
  std::int64_t slice_, panel_, block_;
  std::int64_t filter_shares_;
  std::vector<TiledPhase> phases_;
  std::int64_t source_stride_, weight_stride_, sum_stride_;
  ScratchLayout layout_;
  std::int64_t source_at_, weights_at_, sums_at_;
  std::vector<std::int64_t> source_rows_, channels_, sum_rows_;
};

}  // namespace

Kernel winograd_correlation(const Correlation& correlation, const Scheme& scheme, const Epilogue& epilogue) {
  const auto plan = std::make_shared<WinogradCorrelation>(correlation, scheme, epilogue);
  Kernel kernel = kernel_of(plan, name_of(scheme));
  if (correlation.transposed) kernel.packings = {transposed_taps(correlation, microkernels())};
  return kernel;
}

}  // namespace lockstep::detail::kernels
