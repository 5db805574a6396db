#include "report/listings.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {

using detail::text;

std::string to_text(const std::vector<Scenario>& scenarios, bool colour) {
  std::vector<std::string> entries;
  for (const Scenario& scenario : scenarios) {
    Table table{{"option", "default", ""}, "lll", {}};
    for (const Option& option : scenario.options.all()) {
      table.rows.push_back({option.name, option_text(option.value), option.help});
    }
    entries.push_back(text(inked(scenario.name, Ink::bold, colour), "  ", visible(scenario.description), " (",
                           counted(scenario.steps, "step"), ")\n", table.rows.empty() ? "" : to_text(table, colour)));
  }
  return detail::join(entries, "\n");
}

std::string to_text(const Recording& recording, bool colour) {
  return text("Recorded ", counted(recording.steps, "step"), " of ", visible(recording.scenario), " (",
              recording.side.mode, ' ', recording.side.dtype,
              recording.side.matmul_precision == MatmulPrecision::bf16 ? " with bf16 products" : "", ") in ",
              inked(recording.folder, Ink::cyan, colour), recording.interrupted ? ", then was interrupted\n" : "\n");
}

std::string to_text(const CaptureSummary& capture, bool colour) {
  return text("Captured ", counted(capture.steps, "step"),
              capture.watched_steps > 0 ? text(", and watched ", capture.watched_steps, " more,") : "", " in ",
              inked(capture.folder, Ink::cyan, colour), '\n',
              capture.ranks < capture.job_ranks
                  ? text("This machine had ", capture.ranks, " of the ", capture.job_ranks,
                         " ranks. A check needs the other machines' parts in the same folder.\n")
                  : "");
}

std::string to_text(const Benchmark& benchmark, bool colour) {
  std::vector<std::string> losses;
  losses.reserve(benchmark.first_losses.size());
  for (const auto& [name, value] : benchmark.first_losses) losses.push_back(text(name, ' ', rounded(value, 7)));
  const std::string title = text(benchmark.scenario, ", ", benchmark.side.mode, ' ', benchmark.side.dtype,
                                 benchmark.side.matmul_precision == MatmulPrecision::bf16
                                     ? text(" with bf16 products on ", matmul_instructions())
                                     : "",
                                 ": ", milliseconds(benchmark.step_ms), " per step");
  std::string lines = text(inked(title, Ink::bold, colour), '\n',
                           inked(conditions(benchmark.data, benchmark.threads, benchmark.options), Ink::faint, colour));
  lines += text("\n\n  timed         ", counted(benchmark.steps, "step"), benchmark.interrupted ? ", interrupted" : "");
  lines += text("\n  fastest       ", milliseconds(benchmark.min_ms));
  lines += text("\n  10% to 90%    ", rounded(benchmark.p10_ms), " to ", milliseconds(benchmark.p90_ms));
  lines += text("\n  first step    ", milliseconds(benchmark.first_step_ms));
  lines += text("\n  peak memory   ", rounded(benchmark.peak_rss_mb), " MB");
  if (benchmark.ranks > 1) {
    const auto [collectives, calls, bytes_sent] = benchmark.traffic;
    lines += text("\n  ranks         ", benchmark.ranks, "; per step, rank 0 sends ", bytes_sent, " bytes in ",
                  counted(collectives, "collective"), " (", counted(calls, "MPI call"), ')');
  }
  lines += text("\n  first losses  ", losses.empty() ? "none" : visible(detail::join(losses)), '\n');
  return benchmark.profile_table.empty() ? lines : text(lines, '\n', visible_lines(benchmark.profile_table));
}

std::int64_t OpReport::failures() const {
  return std::ranges::count_if(rows, [](const OpResult& row) { return !row.failure.empty(); });
}

std::string to_text(const OpReport& report, bool colour) {
  Table table{{"op", "eager and graph", "f32 error", "1st gradient", "2nd", "3rd", ""}, "llrrrrl", {}};
  std::string failures;
  for (const OpResult& row : report.rows) {
    std::vector<std::string> cells{row.name, row.same_bits ? "same bits" : "differ", rounded(row.f32_error, 2)};
    for (std::size_t order = 0; order < 3; ++order) {
      cells.push_back(order < row.gradient_errors.size() ? rounded(row.gradient_errors[order], 2) : "-");
    }
    cells.emplace_back(row.failure.empty() ? "" : "failed");
    table.rows.push_back(std::move(cells));
    if (!row.failure.empty()) failures += visible(text("  ", row.name, ": ", row.failure)) + '\n';
  }
  for (const std::string& op : report.ops_without_row)
    failures += visible(text("  ", op, ": no row runs this op")) + '\n';
  const std::int64_t rows = std::ssize(report.rows);
  return text(to_text(table, colour), '\n',
              inked(report.passed() ? "PASSED" : "FAILED", report.passed() ? Ink::green : Ink::red, colour), ' ',
              rows - report.failures(), " of ", counted(rows, "row"), " passed",
              report.interrupted ? " before the interruption\n" : "\n", failures);
}

}  // namespace lockstep::parity
