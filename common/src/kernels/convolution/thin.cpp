#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {
namespace {

/// A quarter to a half of a second-level cache.
constexpr std::int64_t stage_floats = 1 << 16;

/// The stage holds the terms: each source pixel times the weights [channel][tap][filter].
class ThinCorrelation {
 public:
  ThinCorrelation(const Correlation& correlation, const Epilogue& epilogue)
      : correlation_(correlation),
        epilogue_(epilogue),
        width_(round_up(correlation.tap_count * correlation.filters, code_.lanes)),
        workers_(workers_for_flops(4 * correlation.flops)),
        bands_(correlation, divide_up(stage_floats, width_ * area(correlation.step)), workers_, width_),
        stage_size_(round_up(bands_.stage_size(), line) + line),
        pixels_(multiples(correlation.channels, bands_.held_width())),
        channels_(multiples(1, correlation.channels)),
        staged_pixels_(multiples(width_, bands_.held_width())) {
    for (const Phase& phase : correlation.phases) {
      PhaseTables& tables =
          tables_.emplace_back(PhaseTables{bands_.source_offsets(phase), bands_.result_offsets(phase)});
      for (const Tap& tap : phase.taps) {
        tables.terms.push_back(bands_.tap_offset(tap) + tap.index * correlation.filters);
      }
    }
  }

  std::size_t scratch_bytes() const { return float_bytes(workers_ * stage_size_); }

  std::size_t table_bytes() const { return bytes_of(tables_) + 2 * bytes_of(pixels_) + bytes_of(channels_); }

  Packing packing() const {
    const auto pack = [of = correlation_, width = width_](const Operands& operands) {
      std::fill_n(operands.output(0), of.channels * width, 0.0F);
      for (std::int64_t channel = 0; channel < of.channels; ++channel) {
        float* to = operands.output(0) + channel * width;
        for (std::int64_t tap = 0; tap < of.tap_count; ++tap) {
          for (std::int64_t filter = 0; filter < of.filters; ++filter) {
            *to++ = *of.matrix(operands.input(0), tap).from(channel, filter).data;
          }
        }
      }
    };
    return {.input = 1,
            .key = packing_key("taps as columns", {correlation_.channels, correlation_.filters, correlation_.tap_count,
                                                   correlation_.transposed, width_}),
            .bytes = float_bytes(correlation_.channels * width_),
            .run = pack};
  }

  void run(const Operands& operands) const {
    run_tasks(workers_, bands_.count(), [&](std::int64_t band, std::int64_t, int worker) {
      run_band(operands, bands_[band], scratch_floats(operands) + worker * stage_size_);
    });
  }

 private:
  void run_band(const Operands& operands, const Band& band, float* stage) const {
    bands_.fill_stage(band, operands.input(0), stage, [&](const float* pixels, std::int64_t count, float* terms) {
      Lookahead ahead = lookahead(pixels + count * correlation_.channels, count * correlation_.channels,
                                  code_.turns(count, correlation_.channels, width_));
      code_.multiply({.rows = count,
                      .depth = correlation_.channels,
                      .columns = width_,
                      .left = {pixels, pixels_.data(), channels_.data()},
                      .right = operands.input(1),
                      .right_stride = width_,
                      .result = terms,
                      .result_rows = staged_pixels_.data(),
                      .lookahead = &ahead,
                      .intermediate = true});
    });
    for (std::size_t phase = 0; phase < tables_.size(); ++phase) {
      const PhaseTables& tables = tables_[phase];
      code_.sum_terms({.rows = Bands::positions(band, correlation_.phases[phase]),
                       .count = std::ssize(tables.terms),
                       .width = correlation_.filters,
                       .terms = {stage, tables.source.data(), tables.terms.data()},
                       .result = operands.output(0) + bands_.result_start(band),
                       .result_rows = tables.result.data(),
                       .finish = finish_of(epilogue_, operands)});
    }
  }

  const Microkernels& code_ = microkernels();
  Correlation correlation_;
  Epilogue epilogue_;
  std::int64_t width_;
  int workers_;
  Bands bands_;
  std::int64_t stage_size_;
  std::vector<std::int64_t> pixels_, channels_, staged_pixels_;
  std::vector<PhaseTables> tables_;
};

}  // namespace

Kernel thin_correlation(const Correlation& correlation, const Epilogue& epilogue) {
  const auto plan = std::make_shared<ThinCorrelation>(correlation, epilogue);
  Kernel kernel = kernel_of(plan, "thin");
  kernel.packings = {plan->packing()};
  return kernel;
}

}  // namespace lockstep::detail::kernels
