#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/convolution/partial_sums.hpp"

namespace lockstep::detail::kernels {
namespace {

constexpr std::int64_t gradient_band_positions = 256;
/// Fewer weights than this are cheaper to sum twice than to share.
constexpr std::int64_t least_share = 1 << 16;

/// The transposed patches times the result's gradient: the tables of the direct correlation, with their roles swapped.
/// Workers share the rows of large weights, and the pixels otherwise.
class DirectWeightGradient {
 public:
  explicit DirectWeightGradient(const Correlation& correlation)
      : correlation_(correlation),
        rows_(correlation.tap_count * correlation.channels),
        size_(rows_ * correlation.filters),
        workers_(workers_for_flops(correlation.flops)),
        row_shares_(largest_divisor(workers_, size_ / least_share)),
        bands_(correlation, gradient_band_positions, workers_ / row_shares_),
        band_shares_(std::min<std::int64_t>(workers_ / row_shares_, bands_.count())),
        packs_(correlation.filters % code_.lanes != 0 || (correlation.filters > code_.panel && rows_ > 64)),
        positions_(bands_.source_offsets(correlation.phases.front())),
        weights_(rows_),
        result_rows_(multiples(correlation.filters, rows_)) {
    for (const Tap& tap : correlation.phases.front().taps) {
      for (std::int64_t channel = 0; channel < correlation.channels; ++channel) {
        weights_[tap.index * correlation.channels + channel] = bands_.tap_offset(tap) + channel;
      }
    }
    stage_at_ = own_.add(bands_.stage_size());
    panel_at_ = own_.add(packs_ ? bands_.most_positions() * code_.panel : 0);
    all_.add(workers_ * own_.size);
    total_at_ = all_.add(correlation.transposed ? size_ : 0);
    rest_at_ = all_.add(PartialSums::rest_size(size_, band_shares_));
  }

  std::size_t scratch_bytes() const { return float_bytes(all_.size); }

  void run(const Operands& operands) const {
    float* const scratch = scratch_floats(operands);
    const PartialSums sums{correlation_.transposed ? scratch + total_at_ : operands.output(0), scratch + rest_at_,
                           size_, band_shares_};
    parallel(static_cast<int>(row_shares_ * band_shares_), [&](int worker) {
      const Range bands = share_of(bands_.count(), band_shares_, worker / row_shares_);
      for (std::int64_t band = bands.first; band < bands.end; ++band) {
        add_band(operands, bands_[band], share_of(rows_, row_shares_, worker % row_shares_), sums[worker / row_shares_],
                 band > bands.first, scratch + worker * own_.size);
      }
    });
    sums.add_up(code_, workers_);
    if (correlation_.transposed) transpose_taps(sums.total, operands.output(0));
  }

 private:
  void add_band(const Operands& operands, const Band& band, Range rows, float* sums, bool carry, float* scratch) const {
    const std::int64_t filters = correlation_.filters;
    const std::int64_t depth = Bands::positions(band, correlation_.phases.front());
    const float* source = bands_.source(band, operands.input(correlation_.transposed ? 1 : 0), scratch + stage_at_);
    const float* gradient = operands.input(correlation_.transposed ? 0 : 1) + bands_.result_start(band);
    Lookahead ahead = lookahead(gradient + depth * filters, depth * filters, code_.turns(rows.count(), depth, filters));
    for (std::int64_t filter = 0; filter < filters; filter += code_.panel) {
      const std::int64_t columns = std::min(code_.panel, filters - filter);
      Strided right{gradient + filter, filters};
      if (packs_) {
        code_.pack(right, depth, columns, scratch + panel_at_, round_up(columns, code_.lanes));
        right = {scratch + panel_at_, round_up(columns, code_.lanes)};
      }
      code_.multiply({.rows = rows.count(),
                      .depth = depth,
                      .columns = columns,
                      .left = {source, weights_.data() + rows.first, positions_.data()},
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
  int row_shares_;
  Bands bands_;
  std::int64_t band_shares_;
  bool packs_;
  std::vector<std::int64_t> positions_, weights_, result_rows_;
  ScratchLayout own_, all_;
  std::int64_t stage_at_, panel_at_, total_at_, rest_at_;
};

}  // namespace

Kernel direct_weight_gradient(const Correlation& correlation) {
  const auto plan = std::make_shared<DirectWeightGradient>(correlation);
  return {.run = runner(plan),
          .scratch_bytes = plan->scratch_bytes(),
          .algorithm = correlation.transposed ? "thin" : "direct"};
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
      operands.output(0)[index] = sum;
    }
  };
  return {.run = run, .scratch_bytes = inner_at + inner.scratch_bytes, .algorithm = "widened"};
}

}  // namespace lockstep::detail::kernels
