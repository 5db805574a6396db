#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/convolution/partial_sums.hpp"

namespace lockstep::detail::kernels {
namespace {

/// Each tap passes over a band once, so a band must stay in the second-level cache.
constexpr std::int64_t band_floats = 1 << 16;

class DepthwiseWeightGradient {
 public:
  explicit DepthwiseWeightGradient(const Correlation& correlation)
      : phase_(correlation.phases.front()),
        channels_(correlation.channels),
        size_(correlation.tap_count * channels_),
        workers_(workers_for_flops(4 * correlation.flops)),
        bands_(correlation, divide_up(band_floats, channels_ * area(correlation.step)), workers_),
        stage_size_(round_up(bands_.stage_size(), line)),
        positions_(bands_.source_offsets(phase_)),
        result_rows_(multiples(channels_, correlation.tap_count)) {
    for (const Tap& tap : phase_.taps) taps_.push_back(bands_.tap_offset(tap));
  }

  std::size_t scratch_bytes() const {
    return float_bytes(workers_ * stage_size_ + PartialSums::rest_size(size_, workers_));
  }

  void run(const Operands& operands) const {
    float* const scratch = scratch_floats(operands);
    const PartialSums sums{operands.output(0), scratch + workers_ * stage_size_, size_,
                           std::min<std::int64_t>(workers_, bands_.count())};
    parallel_ranges(workers_, bands_.count(), [&](std::int64_t first, std::int64_t end, int worker) {
      for (std::int64_t index = first; index < end; ++index) {
        const Band band = bands_[index];
        const float* source = bands_.source(band, operands.input(0), scratch + worker * stage_size_);
        code_.multiply_columns({.rows = std::ssize(taps_),
                                .depth = Bands::positions(band, phase_),
                                .columns = channels_,
                                .left = {source, taps_.data(), positions_.data()},
                                .right = operands.input(1) + bands_.result_start(band),
                                .right_stride = channels_,
                                .result = sums[worker],
                                .result_rows = result_rows_.data(),
                                .carried = index > first ? sums[worker] : nullptr});
      }
    });
    sums.add_up(code_, workers_);
  }

 private:
  const Microkernels& code_ = microkernels();
  Phase phase_;
  std::int64_t channels_;
  std::int64_t size_;
  int workers_;
  Bands bands_;
  std::int64_t stage_size_;
  std::vector<std::int64_t> positions_, result_rows_, taps_;
};

}  // namespace

Kernel depthwise_weight_gradient(const Correlation& correlation) {
  const auto plan = std::make_shared<DepthwiseWeightGradient>(correlation);
  return {.run = runner(plan), .scratch_bytes = plan->scratch_bytes(), .algorithm = "depthwise"};
}

}  // namespace lockstep::detail::kernels
