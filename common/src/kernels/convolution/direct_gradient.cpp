#include <vector>

#include "kernels/blocking.hpp"
#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/matmul/partial_sums.hpp"

namespace lockstep::detail::kernels {
namespace {

constexpr std::int64_t gradient_band_positions = 256;
/// Enough that writing a chunk's own sums and adding them up costs little beside making them.
constexpr std::int64_t chunk_positions = 512;

std::int64_t direct_chunks(const Correlation& correlation) {
  return chunks_for(correlation.positions() / chunk_positions, correlation.weight_count());
}

/// The transposed patches times the result's gradient: the tables of the direct correlation, with their roles swapped.
/// A task takes a chunk of the pixels and, where there are few chunks, a share of the rows of the weights.
class DirectWeightGradient {
 public:
  explicit DirectWeightGradient(const Correlation& correlation)
      : correlation_(correlation),
        rows_(correlation.tap_count * correlation.group_channels()),
        size_(correlation.weight_count()),
        workers_(workers_for_flops(correlation.flops)),
        bands_(correlation, gradient_band_positions, direct_chunks(correlation)),
        chunks_(std::min(direct_chunks(correlation), bands_.count())),
        row_shares_(std::min(shares_beside(chunks_, workers_), divide_up(rows_, 12))),
        packs_(correlation.group_filters() % code_.lanes != 0 || (correlation.filters > code_.panel && rows_ > 64)),
        positions_(bands_.source_offsets(correlation.phases.front())),
        weights_(rows_),
        result_rows_(multiples(correlation.filters, rows_)) {
    for (const Tap& tap : correlation.phases.front().taps) {
      for (std::int64_t channel = 0; channel < correlation.group_channels(); ++channel) {
        weights_[tap.index * correlation.group_channels() + channel] = bands_.tap_offset(tap) + channel;
      }
    }
    stage_at_ = own_.add(bands_.stage_size());
    panel_at_ = own_.add(packs_ ? bands_.most_positions() * code_.panel : 0);
    all_.add(workers_ * own_.size);
    total_at_ = all_.add(correlation.transposed ? size_ : 0);
    rest_at_ = all_.add(PartialSums::rest_size(size_, chunks_));
  }

  std::size_t scratch_bytes() const { return float_bytes(all_.size); }

  std::size_t table_bytes() const { return bytes_of(positions_) + 2 * bytes_of(weights_); }

  void run(const Operands& operands) const {
    float* const scratch = scratch_floats(operands);
    const PartialSums sums{correlation_.transposed ? scratch + total_at_ : operands.output(0), scratch + rest_at_,
                           size_, chunks_};
    run_tasks(workers_, chunks_ * row_shares_, [&](std::int64_t task, std::int64_t, int worker) {
      const Range bands = share_of(bands_.count(), chunks_, task / row_shares_);
      for (std::int64_t band = bands.first; band < bands.end; ++band) {
        add_band(operands, bands_[band], share_of(rows_, row_shares_, task % row_shares_), sums[task / row_shares_],
                 band > bands.first, scratch + worker * own_.size);
      }
    });
    sums.add_up(code_, workers_);
    if (correlation_.transposed) transpose_taps(sums.total, operands.output(0));
  }

 private:
  void add_band(const Operands& operands, const Band& band, Range rows, float* sums, bool carry, float* scratch) const {
    const std::int64_t filters = correlation_.filters;
    const std::int64_t group_filters = correlation_.group_filters();
    const std::int64_t depth = Bands::positions(band, correlation_.phases.front());
    const float* source = bands_.source(band, operands.input(correlation_.transposed ? 1 : 0), scratch + stage_at_);
    const float* gradient = operands.input(correlation_.transposed ? 0 : 1) + bands_.result_start(band);
    Lookahead ahead = lookahead(gradient + depth * filters, depth * filters,
                                correlation_.groups * code_.turns(rows.count(), depth, group_filters));
    for (std::int64_t filter = 0, columns = 0; filter < filters; filter += columns) {
      columns = std::min(code_.panel, group_filters - filter % group_filters);
      const float* group = source + filter / group_filters * correlation_.group_channels();
      Strided right{gradient + filter, filters};
      if (packs_) {
        code_.pack(right, depth, columns, scratch + panel_at_, round_up(columns, code_.lanes));
        right = {scratch + panel_at_, round_up(columns, code_.lanes)};
      }
      code_.multiply({.rows = rows.count(),
                      .depth = depth,
                      .columns = columns,
                      .left = {group, weights_.data() + rows.first, positions_.data()},
                      .right = right.data,
                      .right_stride = right.stride,
                      .result = sums + filter,
                      .result_rows = result_rows_.data() + rows.first,
                      .carried = carry ? sums + filter : nullptr,
                      .lookahead = &ahead});
    }
  }

  void transpose_taps(const float* sums, float* weights) const {
    for (std::int64_t row = 0; row < rows_; ++row) {
      const std::int64_t channel = row % correlation_.channels;
      float* column = weights + (row - channel) * correlation_.filters + channel;
      for (std::int64_t filter = 0; filter < correlation_.filters; ++filter) {
        column[filter * correlation_.channels] = *sums++;
      }
    }
  }

  const Microkernels& code_ = microkernels();
  Correlation correlation_;
  std::int64_t rows_;
  std::int64_t size_;
  int workers_;
  Bands bands_;
  std::int64_t chunks_;
  std::int64_t row_shares_;
  bool packs_;
  std::vector<std::int64_t> positions_, weights_, result_rows_;
  ScratchLayout own_, all_;
  std::int64_t stage_at_, panel_at_, total_at_, rest_at_;
};

}  // namespace

Kernel direct_weight_gradient(const Correlation& correlation) {
  return kernel_of(std::make_shared<DirectWeightGradient>(correlation), correlation.transposed ? "thin" : "direct");
}

Kernel widened_weight_gradient(const ConvolutionShape& shape, std::int64_t pixels) {
  ConvolutionShape wide = shape;
  wide.output.width /= pixels;
  wide.output_channels *= pixels;
  wide.window.width += (pixels - 1) * shape.stride.width;
  wide.stride.width *= pixels;
  const Kernel inner = direct_weight_gradient(forward_correlation(wide));
  const std::size_t inner_at = float_bytes(round_up(weight_count(wide), line));
  const auto run = [=](const Operands& operands) {
    void* const sums = operands.scratch;
    inner.run({operands.inputs, &sums, operands.scratch + inner_at});
    const std::int64_t filters = shape.output_channels;
    const std::int64_t length = shape.window.width * shape.input_channels;
    // Each neighbour finds its weights one stride further into the wide window, among its own filters.
    const std::int64_t neighbour = shape.stride.width * shape.input_channels * wide.output_channels + filters;
    for (std::int64_t index = 0; index < weight_count(shape); ++index) {
      const std::int64_t row =
          index / filters / length * wide.window.width * shape.input_channels + index / filters % length;
      const float* terms = scratch_floats(operands) + row * wide.output_channels + index % filters;
      float sum = 0;
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel) sum += terms[pixel * neighbour];
      operands.output(0)[index] = canonical_float(sum);
    }
  };
  return {.run = run,
          .scratch_bytes = inner_at + inner.scratch_bytes,
          .algorithm = "widened",
          .table_bytes = inner.table_bytes};
}

}  // namespace lockstep::detail::kernels
