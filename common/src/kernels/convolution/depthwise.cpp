// For groups with too few filters to fill a vector: its lanes lie across the groups, so each lane has its own source.
#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/matmul/partial_sums.hpp"

namespace lockstep::detail::kernels {
namespace {

/// Each tap passes over a band once, so a band must stay in the second-level cache.
constexpr std::int64_t band_floats = 1 << 15;

/// The source as the lanes want it: for each channel of a group, that channel of each filter's group. With one channel
/// and one filter in a group, that is the source itself.
class LaneSource {
 public:
  LaneSource(const Correlation& correlation, std::int64_t shares)
      : channels_(correlation.channels),
        filters_(correlation.filters),
        pixel_(correlation.group_channels() * filters_),
        bands_(correlation, divide_up(band_floats, pixel_ * area(correlation.step)), shares,
               correlation.is_depthwise() ? 0 : pixel_) {
    for (std::int64_t index = 0; !correlation.is_depthwise() && index < pixel_; ++index) {
      sources_.push_back(index % filters_ / correlation.group_filters() * correlation.group_channels() +
                         index / filters_);
    }
  }

  const Bands& bands() const { return bands_; }
  std::int64_t stage_size() const { return round_up(bands_.stage_size(), line); }

  /// From a position's window to each channel of a group, tap by tap.
  std::vector<std::int64_t> terms(const Phase& phase) const {
    std::vector<std::int64_t> offsets;
    for (const Tap& tap : phase.taps) {
      for (std::int64_t at = 0; at < pixel_; at += filters_) offsets.push_back(bands_.tap_offset(tap) + at);
    }
    return offsets;
  }

  const float* read(const Band& band, const float* whole, float* stage) const {
    if (sources_.empty()) return bands_.source(band, whole, stage);
    bands_.fill_stage(band, whole, stage, [&](const float* from, std::int64_t count, float* to) {
      for (; count > 0; --count, from += channels_) {
        for (const std::int64_t channel : sources_) *to++ = from[channel];
      }
    });
    return stage;
  }

 private:
  std::int64_t channels_, filters_, pixel_;
  Bands bands_;
  std::vector<std::int64_t> sources_;
};

/// The weights as [tap][channel of a group][filter], with the taps in the order of the phases.
Packing lane_packing(const Correlation& of) {
  const std::vector<std::int64_t> taps = of.tap_order();
  const auto pack = [of, taps](const Operands& operands) {
    float* to = operands.output(0);
    for (const std::int64_t tap : taps) {
      for (std::int64_t channel = 0; channel < of.group_channels(); ++channel) {
        for (std::int64_t group = 0; group < of.groups; ++group) {
          const Strided matrix = of.matrix(operands.input(0), tap, group);
          for (std::int64_t filter = 0; filter < of.group_filters(); ++filter)
            *to++ = *matrix.from(channel, filter).data;
        }
      }
    }
  };
  return {.input = 1,
          .key = packing_key(packing_key("lanes", {of.channels, of.filters, of.groups, of.transposed}), taps),
          .bytes = float_bytes(std::max<std::int64_t>(std::ssize(taps), 1) * of.group_channels() * of.filters),
          .run = pack};
}

class DepthwiseCorrelation {
 public:
  DepthwiseCorrelation(const Correlation& correlation, const Epilogue& epilogue)
      : correlation_(correlation),
        epilogue_(epilogue),
        workers_(workers_for_flops(4 * correlation.flops)),
        source_(correlation, workers_) {
    for (const Phase& phase : correlation.phases) {
      tables_.push_back(
          {source_.bands().source_offsets(phase), source_.bands().result_offsets(phase), source_.terms(phase)});
    }
  }

  std::size_t scratch_bytes() const { return float_bytes(workers_ * source_.stage_size()); }
  std::size_t table_bytes() const { return bytes_of(tables_); }

  void run(const Operands& operands) const {
    const Bands& bands = source_.bands();
    run_tasks(workers_, bands.count(), [&](std::int64_t index, std::int64_t, int worker) {
      const Band band = bands[index];
      const float* source =
          source_.read(band, operands.input(0), scratch_floats(operands) + worker * source_.stage_size());
      const float* weights = operands.input(1);
      for (std::size_t phase = 0; phase < tables_.size(); ++phase) {
        const PhaseTables& tables = tables_[phase];
        code_.multiply_columns({.rows = Bands::positions(band, correlation_.phases[phase]),
                                .depth = std::ssize(tables.terms),
                                .columns = correlation_.filters,
                                .left = {source, tables.source.data(), tables.terms.data()},
                                .right = weights,
                                .right_stride = correlation_.filters,
                                .result = operands.output(0) + bands.result_start(band),
                                .result_rows = tables.result.data(),
                                .finish = finish_of(epilogue_, operands)});
        weights += std::ssize(tables.terms) * correlation_.filters;
      }
    });
  }

 private:
  const Microkernels& code_ = microkernels();
  Correlation correlation_;
  Epilogue epilogue_;
  int workers_;
  LaneSource source_;
  std::vector<PhaseTables> tables_;
};

class DepthwiseWeightGradient {
 public:
  explicit DepthwiseWeightGradient(const Correlation& correlation)
      : phase_(correlation.phases.front()),
        filters_(correlation.filters),
        size_(correlation.weight_count()),
        workers_(workers_for_flops(4 * correlation.flops)),
        source_(correlation, chunks_for(correlation.positions() / 64, size_)),
        chunks_(std::min(chunks_for(correlation.positions() / 64, size_), source_.bands().count())),
        positions_(source_.bands().source_offsets(phase_)),
        terms_(source_.terms(phase_)),
        result_rows_(multiples(filters_, std::ssize(terms_))) {}

  std::size_t scratch_bytes() const {
    return float_bytes(workers_ * source_.stage_size() + PartialSums::rest_size(size_, chunks_));
  }
  std::size_t table_bytes() const { return bytes_of(positions_) + 2 * bytes_of(terms_); }

  void run(const Operands& operands) const {
    float* const scratch = scratch_floats(operands);
    const Bands& bands = source_.bands();
    const PartialSums sums{operands.output(0), scratch + workers_ * source_.stage_size(), size_, chunks_};
    run_tasks(workers_, chunks_, [&](std::int64_t chunk, std::int64_t, int worker) {
      const Range own = share_of(bands.count(), chunks_, chunk);
      for (std::int64_t index = own.first; index < own.end; ++index) {
        const Band band = bands[index];
        const float* source = source_.read(band, operands.input(0), scratch + worker * source_.stage_size());
        code_.multiply_columns({.rows = std::ssize(terms_),
                                .depth = Bands::positions(band, phase_),
                                .columns = filters_,
                                .left = {source, terms_.data(), positions_.data()},
                                .right = operands.input(1) + bands.result_start(band),
                                .right_stride = filters_,
                                .result = sums[chunk],
                                .result_rows = result_rows_.data(),
                                .carried = index > own.first ? sums[chunk] : nullptr});
      }
    });
    sums.add_up(code_, workers_);
  }

 private:
  const Microkernels& code_ = microkernels();
  Phase phase_;
  std::int64_t filters_;
  std::int64_t size_;
  int workers_;
  LaneSource source_;
  std::int64_t chunks_;
  std::vector<std::int64_t> positions_, terms_, result_rows_;
};

}  // namespace

Kernel depthwise_correlation(const Correlation& correlation, const Epilogue& epilogue) {
  Kernel kernel = kernel_of(std::make_shared<DepthwiseCorrelation>(correlation, epilogue), "depthwise");
  if (correlation.transposed) kernel.packings = {lane_packing(correlation)};
  return kernel;
}

Kernel depthwise_weight_gradient(const Correlation& correlation) {
  return kernel_of(std::make_shared<DepthwiseWeightGradient>(correlation), "depthwise");
}

}  // namespace lockstep::detail::kernels
