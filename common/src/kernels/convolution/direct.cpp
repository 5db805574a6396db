#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/matmul/tasks.hpp"

namespace lockstep::detail::kernels {
namespace {

/// In positions and in terms of a sum. A band and a block of a panel then share the second-level cache.
constexpr std::int64_t band_positions = 256;
constexpr std::int64_t depth_block = 512;

/// The weights as panels [panel][tap][channel][filter of the panel], with the taps in the order of the phases.
Packing panel_packing(const Correlation& correlation, const Microkernels& code, const std::vector<std::int64_t>& taps) {
  const std::int64_t depth = std::ssize(taps) * correlation.channels;
  const int workers = workers_for(depth * correlation.filters, 1 << 15);
  const auto pack = [=, &code](const Operands& operands) {
    parallel_ranges(workers, std::ssize(taps), [&](std::int64_t first, std::int64_t end, int) {
      for (std::int64_t tap = first; tap < end; ++tap) {
        for (std::int64_t column = 0; column < correlation.filters; column += code.panel) {
          const std::int64_t count = std::min(code.panel, correlation.filters - column);
          const std::int64_t width = round_up(count, code.lanes);
          code.pack(correlation.matrix(operands.input(0), taps[tap]).from(0, column), correlation.channels, count,
                    operands.output(0) + column * depth + tap * correlation.channels * width, width);
        }
      }
    });
  };
  const std::string key =
      packing_key("tap panels", {correlation.channels, correlation.filters, correlation.transposed, code.panel});
  return {.input = 1,
          .key = packing_key(key, taps),
          .bytes = float_bytes(std::max(depth, line) * round_up(correlation.filters, code.lanes)),
          .run = pack};
}

/// Short sums, and a result of whole cache lines that is too large to be found in any cache afterwards.
bool is_bound_by_stores(const Correlation& correlation) {
  return correlation.filters % line == 0 && correlation.tap_count * correlation.channels <= 64 &&
         correlation.batch * area(correlation.result) * correlation.filters >= 6 << 20;
}

/// A task takes one band through all phases. Workers share the filters too if there are few positions.
class DirectCorrelation {
 public:
  DirectCorrelation(const Correlation& correlation, const Epilogue& epilogue)
      : correlation_(correlation),
        epilogue_(epilogue),
        workers_(workers_for_flops(correlation.flops)),
        filter_shares_(share_filters() ? workers_ : 1),
        bands_(correlation, band_positions, workers_ / filter_shares_),
        stage_size_(round_up(bands_.stage_size(), line)),
        stream_(is_bound_by_stores(correlation)),
        taps_(correlation.tap_order()) {
    std::int64_t first_weight = 0;
    for (const Phase& phase : correlation.phases) {
      std::vector<std::int64_t> depth;
      for (const Tap& tap : phase.taps) {
        for (std::int64_t channel = 0; channel < correlation.channels; ++channel) {
          depth.push_back(bands_.tap_offset(tap) + channel);
        }
      }
      tables_.push_back({bands_.source_offsets(phase), bands_.result_offsets(phase), std::move(depth), first_weight});
      first_weight += std::ssize(phase.taps) * correlation.channels;
    }
  }

  std::size_t scratch_bytes() const { return float_bytes(workers_ * stage_size_); }
  Packing packing() const { return panel_packing(correlation_, code_, taps_); }

  void run(const Operands& operands) const {
    run_tasks(workers_, filter_shares_ * bands_.count(), [&](std::int64_t task, std::int64_t, int worker) {
      const Band band = bands_[task % bands_.count()];
      const Range filters = share_of(correlation_.filters, filter_shares_, task / bands_.count(), code_.panel);
      const float* source = bands_.source(band, operands.input(0), scratch_floats(operands) + worker * stage_size_);
      Lookahead ahead = next_pixels(operands, band, bands_[(task + 1) % bands_.count()]);
      for (std::size_t phase = 0; phase < tables_.size(); ++phase) {
        for (std::int64_t filter = filters.first; filter < filters.end; filter += code_.panel) {
          run_panel(operands, band, source, phase, filter, ahead);
        }
      }
    });
  }

 private:
  struct Tables {
    std::vector<std::int64_t> source, result, depth;
    /// The phase's first row in a panel.
    std::int64_t first_weight;
  };

  /// With few positions, workers that shared them would each read all the weights for little work.
  bool share_filters() const {
    return correlation_.batch * area(correlation_.extent()) < 64 * workers_ &&
           correlation_.filters % (workers_ * code_.panel) == 0;
  }

  /// The next band's source or result, whichever is larger.
  Lookahead next_pixels(const Operands& operands, const Band& band, const Band& next) const {
    const Correlation& of = correlation_;
    const std::int64_t positions = Bands::positions(band, of.phases.front());
    const std::int64_t turns = code_.turns(positions, of.tap_count * of.channels, of.filters / filter_shares_);
    const std::int64_t read = positions * area(of.step) * of.channels;
    const std::int64_t written = positions * area(of.spacing) * of.filters;

    if (stream_ || read >= written) return lookahead(operands.input(0) + bands_.source_start(next), read, turns);
    return lookahead(operands.output(0) + bands_.result_start(next), written, turns);
  }

  void run_panel(const Operands& operands, const Band& band, const float* source, std::size_t phase,
                 std::int64_t filter, Lookahead& ahead) const {
    const Tables& tables = tables_[phase];
    const std::int64_t columns = std::min(code_.panel, correlation_.filters - filter);
    const std::int64_t width = round_up(columns, code_.lanes);
    const float* panel =
        operands.input(1) + filter * std::ssize(taps_) * correlation_.channels + tables.first_weight * width;
    float* result = operands.output(0) + bands_.result_start(band) + filter;
    const std::int64_t depth = std::ssize(tables.depth);
    // A phase without taps still writes its zeros.
    const std::int64_t steps = std::max<std::int64_t>(divide_up(depth, depth_block), 1);
    for (std::int64_t step = 0; step < steps; ++step) {
      const Range part = share_of(depth, steps, step);
      code_.multiply({.rows = Bands::positions(band, correlation_.phases[phase]),
                      .depth = part.count(),
                      .columns = columns,
                      .left = {source, tables.source.data(), tables.depth.data() + part.first},
                      .right = panel + part.first * width,
                      .right_stride = width,
                      .result = result,
                      .result_rows = tables.result.data(),
                      .carried = step > 0 ? result : nullptr,
                      .finish = step + 1 == steps ? finish_of(epilogue_, operands).from_column(filter) : Finish{},
                      .lookahead = &ahead,
                      .stream = stream_});
    }
  }

  const Microkernels& code_ = microkernels();
  Correlation correlation_;
  Epilogue epilogue_;
  int workers_;
  int filter_shares_;
  Bands bands_;
  std::int64_t stage_size_;
  bool stream_;
  std::vector<std::int64_t> taps_;
  std::vector<Tables> tables_;
};

}  // namespace

Kernel direct_correlation(const Correlation& correlation, const Epilogue& epilogue) {
  const auto plan = std::make_shared<DirectCorrelation>(correlation, epilogue);
  return {.run = runner(plan),
          .scratch_bytes = plan->scratch_bytes(),
          .packings = {plan->packing()},
          .algorithm = "direct"};
}

}  // namespace lockstep::detail::kernels
