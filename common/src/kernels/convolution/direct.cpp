#include <vector>

#include "kernels/convolution/algorithms.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {
namespace {

/// In positions and in terms of a sum. A band and a block of a panel then share the second-level cache.
constexpr std::int64_t band_positions = 256;
constexpr std::int64_t depth_block = 512;

/// The filters of each group, cut into panels that are numbered through all groups.
struct FilterPanels {
  FilterPanels(const Correlation& correlation, const Microkernels& code, std::int64_t taps)
      : filters(correlation.group_filters()),
        depth(taps * correlation.group_channels()),
        most(code.panel),
        per_group(divide_up(filters, most)),
        count(correlation.groups * per_group),
        group_size(depth * round_up(filters, code.lanes)) {}

  std::int64_t group(std::int64_t panel) const { return panel / per_group; }
  /// Within its group.
  Range filters_of(std::int64_t panel) const { return block_of(filters, most, panel % per_group); }
  /// In the packed weights.
  std::int64_t start(std::int64_t panel) const { return group(panel) * group_size + filters_of(panel).first * depth; }

  std::int64_t filters, depth, most, per_group, count, group_size;
};

/// The weights as [panel][tap][channel of the group][filter of the panel], with the taps in the order of the phases.
Packing panel_packing(const Correlation& of, const Microkernels& code, const FilterPanels& panels) {
  const std::vector<std::int64_t> taps = of.tap_order();
  const int workers = workers_for(panels.depth * of.filters, 1 << 15);
  const auto pack = [=, &code](const Operands& operands) {
    run_tasks(workers, std::ssize(taps), [&](std::int64_t tap, std::int64_t, int) {
      for (std::int64_t panel = 0; panel < panels.count; ++panel) {
        const Range filters = panels.filters_of(panel);
        const std::int64_t width = round_up(filters.count(), code.lanes);
        code.pack(of.matrix(operands.input(0), taps[tap], panels.group(panel)).from(0, filters.first),
                  of.group_channels(), filters.count(),
                  operands.output(0) + panels.start(panel) + tap * of.group_channels() * width, width);
      }
    });
  };
  const std::string key = packing_key("tap panels", {of.channels, of.filters, of.groups, of.transposed, code.panel});
  return {.input = 1,
          .key = packing_key(key, taps),
          .bytes = float_bytes(std::max(of.groups * panels.group_size, line)),
          .run = pack};
}

/// Short sums, and a result of whole cache lines that is too large to be found in any cache afterwards.
bool is_bound_by_stores(const Correlation& correlation) {
  return correlation.group_filters() % line == 0 && correlation.tap_count * correlation.group_channels() <= 64 &&
         correlation.batch * area(correlation.result) * correlation.filters >= 6 << 20;
}

/// A task takes one band through all phases. Workers share the filters too if there are few positions.
class DirectCorrelation {
 public:
  DirectCorrelation(const Correlation& correlation, const Epilogue& epilogue)
      : correlation_(correlation),
        epilogue_(epilogue),
        workers_(workers_for_flops(correlation.flops)),
        panels_(correlation, code_, std::ssize(correlation.tap_order())),
        filter_shares_(share_filters() ? workers_ : 1),
        bands_(correlation, band_positions, workers_ / filter_shares_),
        stage_size_(round_up(bands_.stage_size(), line)),
        stream_(is_bound_by_stores(correlation)) {
    for (const Phase& phase : correlation.phases) {
      PhaseTables& tables =
          tables_.emplace_back(PhaseTables{bands_.source_offsets(phase), bands_.result_offsets(phase)});
      for (const Tap& tap : phase.taps) {
        for (std::int64_t channel = 0; channel < correlation.group_channels(); ++channel) {
          tables.terms.push_back(bands_.tap_offset(tap) + channel);
        }
      }
    }
  }

  std::size_t scratch_bytes() const { return float_bytes(workers_ * stage_size_); }
  std::size_t table_bytes() const { return bytes_of(tables_); }
  Packing packing() const { return panel_packing(correlation_, code_, panels_); }

  void run(const Operands& operands) const {
    run_tasks(workers_, filter_shares_ * bands_.count(), [&](std::int64_t task, std::int64_t, int worker) {
      const Band band = bands_[task % bands_.count()];
      const Range panels = share_of(panels_.count, filter_shares_, task / bands_.count());
      const float* source = bands_.source(band, operands.input(0), scratch_floats(operands) + worker * stage_size_);
      Lookahead ahead = next_pixels(operands, band, bands_[(task + 1) % bands_.count()]);
      std::int64_t first_weight = 0;
      for (std::size_t phase = 0; phase < tables_.size(); first_weight += std::ssize(tables_[phase++].terms)) {
        for (std::int64_t panel = panels.first; panel < panels.end; ++panel) {
          run_panel(operands, band, source, phase, panel, first_weight, ahead);
        }
      }
    });
  }

 private:
  /// With few positions, workers that shared them would each read all the weights for little work.
  bool share_filters() const { return correlation_.positions() < 64 * workers_ && panels_.count % workers_ == 0; }

  /// The next band's source or result, whichever is larger.
  Lookahead next_pixels(const Operands& operands, const Band& band, const Band& next) const {
    const Correlation& of = correlation_;
    const std::int64_t positions = Bands::positions(band, of.phases.front());
    const std::int64_t turns = of.groups * code_.turns(positions, of.tap_count * of.group_channels(),
                                                       divide_up(of.group_filters(), filter_shares_));
    const std::int64_t read = positions * area(of.step) * of.channels;
    const std::int64_t written = positions * area(of.spacing) * of.filters;

    if (stream_ || read >= written) return lookahead(operands.input(0) + bands_.source_start(next), read, turns);
    return lookahead(operands.output(0) + bands_.result_start(next), written, turns);
  }

  /// `first_weight` is the phase's first row in the panel.
  void run_panel(const Operands& operands, const Band& band, const float* source, std::size_t phase, std::int64_t panel,
                 std::int64_t first_weight, Lookahead& ahead) const {
    const PhaseTables& tables = tables_[phase];
    const std::int64_t columns = panels_.filters_of(panel).count();
    const std::int64_t filter = panels_.group(panel) * panels_.filters + panels_.filters_of(panel).first;
    const std::int64_t width = round_up(columns, code_.lanes);
    const float* weights = operands.input(1) + panels_.start(panel) + first_weight * width;
    float* result = operands.output(0) + bands_.result_start(band) + filter;
    source += panels_.group(panel) * correlation_.group_channels();
    const std::int64_t depth = std::ssize(tables.terms);
    // A phase without taps still writes its zeros.
    const std::int64_t steps = std::max<std::int64_t>(divide_up(depth, depth_block), 1);
    for (std::int64_t step = 0; step < steps; ++step) {
      const Range part = share_of(depth, steps, step);
      code_.multiply({.rows = Bands::positions(band, correlation_.phases[phase]),
                      .depth = part.count(),
                      .columns = columns,
                      .left = {source, tables.source.data(), tables.terms.data() + part.first},
                      .right = weights + part.first * width,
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
  FilterPanels panels_;
  int filter_shares_;
  Bands bands_;
  std::int64_t stage_size_;
  bool stream_;
  std::vector<PhaseTables> tables_;
};

}  // namespace

Kernel direct_correlation(const Correlation& correlation, const Epilogue& epilogue) {
  const auto plan = std::make_shared<DirectCorrelation>(correlation, epilogue);
  Kernel kernel = kernel_of(plan, "direct");
  kernel.packings = {plan->packing()};
  return kernel;
}

}  // namespace lockstep::detail::kernels
