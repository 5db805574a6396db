#include "report/wording.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "trace/key.hpp"

namespace lockstep::parity {

using detail::text;

namespace {

std::size_t characters(std::string_view utf8) {
  return static_cast<std::size_t>(std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

std::string table_line(const std::vector<std::string>& cells, const std::vector<std::size_t>& widths,
                       std::string_view alignment) {
  std::string line;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    const std::string cell = visible(cells[column]);
    const std::string padding(widths[column] - characters(cell), ' ');
    line += alignment[column] == 'r' ? text("  ", padding, cell) : text("  ", cell, padding);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line;
}

std::string_view group_meaning(std::string_view name) {
  static const std::map<Group, std::string_view> meanings{
      {Group::output, "outputs"},     {Group::loss, "losses"},           {Group::grad, "gradients"},
      {Group::state, "statistics"},   {Group::param, "weights"},         {Group::opt, "optimizer state"},
      {Group::random, "draw counts"}, {Group::control, "rates, metrics"}};
  const auto found = meanings.find(group_named(name).value_or(Group::other));
  return found == meanings.end() ? "" : found->second;
}

}  // namespace

std::string visible(std::string_view text) { return detail::printable(text, 2000); }

std::string visible_lines(std::string_view lines) {
  std::string shown;
  while (!lines.empty()) shown += visible(detail::take_until(lines, '\n')) + '\n';
  return shown;
}

std::string rounded(double value, int digits) {
  if (std::isnan(value)) return "NaN";
  if (std::abs(value) >= std::pow(10, digits - 1) && std::abs(value) < 1e6) return text(std::llround(value));
  std::array<char, 32> buffer{};
  const auto written =
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, std::chars_format::general, digits);
  return {buffer.data(), written.ptr};
}

std::string milliseconds(double value) { return rounded(value) + " ms"; }

std::string counted(std::int64_t count, std::string_view noun) { return text(count, ' ', noun, count == 1 ? "" : "s"); }

std::string options_text(const Options& options) {
  std::vector<std::string> settings;
  for (const Option& option : options.all()) settings.push_back(text(option.name, '=', option_text(option.value)));
  return detail::join(settings, " ");
}

std::string verdict_detail(const Report& report) {
  const std::string end = report.cut_short           ? ", stopped before the scripts' end"
                          : report.watched_steps > 0 ? ", to the scripts' end"
                                                     : "";
  if (report.verdict == Verdict::diverged) {
    if (!report.first) return text("within ", counted(report.steps, "step"));
    if (report.first->step == 0) return text("before the first step, first in ", report.first->name);
    const std::int64_t last =
        std::max({report.steps, report.first->step, report.curve_steps.empty() ? 0 : report.curve_steps.back()});
    return text("at step ", report.first->step, " of ", last, ", first in ", report.first->name,
                report.watched_steps > 0 ? text("; ", report.watched_steps, " steps were only watched", end) : "");
  }
  const std::string span =
      report.watched_steps > 0
          ? text("over ", counted(report.judged_steps, "step"), " judged and ", report.watched_steps, " watched")
      : report.judged_steps < report.steps
          ? text("in the ", report.judged_steps, " of ", report.steps, " steps that could be judged")
          : text("over ", counted(report.steps, "step"));
  return text(span, end,
              report.verdict == Verdict::identical ? ": the sides have the same bits"
                                                   : ": the sides differ by no more than rounding explains");
}

std::string conditions(const std::string& data, int threads, const Options& options) {
  std::vector<std::string> parts{data, threads > 0 ? counted(threads, "thread") : "", options_text(options)};
  std::erase(parts, "");
  return detail::join(parts);
}

std::string causes_heading(const Report& report) {
  const auto count = std::ssize(report.causes);
  const auto confirmed = std::ranges::count(report.causes, true, &Cause::confirmed);
  std::string heading = counted(count, confirmed == 0 ? "likely cause" : "cause");
  std::set<std::string_view> kinds;
  for (const Cause& cause : report.causes) {
    if (cause.confirmed) kinds.insert(to_string(cause.evidence));
  }
  if (kinds.size() <= 1) kinds = {to_string(report.evidence)};
  if (confirmed > 0)
    heading +=
        text(", ", confirmed == count ? "" : text(confirmed, ' '), "confirmed by ", detail::join(kinds, " and "));
  if (!report.explained) return heading + (confirmed == 0 ? "" : "; there may be more");
  return heading + (count == 1 ? "; it explains the divergence" : "; together they explain the divergence");
}

std::string cause_title(const Report& report, const Cause& cause) {
  std::string title(cause.subject.empty() ? to_string(cause.kind) : cause.subject);
  if (!cause.site.empty()) title += " in " + cause.site;
  if (!cause.other_sites.empty()) title += " and " + counted(std::ssize(cause.other_sites), "more layer");
  if (report.first && cause.step > report.first->step) title += text(", from step ", cause.step);
  return title;
}

std::vector<HealthFinding> merged_findings(const Report& report) {
  std::vector<HealthFinding> merged;
  for (const HealthFinding& finding : report.health) {
    const auto alike = [&](const HealthFinding& other) {
      return !finding.source.empty() && other.source == finding.source && other.kind == finding.kind &&
             other.side == finding.side;
    };
    if (std::ranges::any_of(merged, alike)) continue;
    merged.push_back(finding);
    const auto others = std::ranges::count_if(report.health, alike) - 1;
    if (others > 0) merged.back().name += text(" and ", others, " more");
  }
  return merged;
}

std::string judging(const Report& report) {
  return text(report.judged_steps, " of ", counted(report.steps, "step"), " judged",
              report.rule.empty() ? "" : "; rule: ", report.rule);
}

std::string health_place(const HealthFinding& finding) {
  return text(finding.side, ", step ", finding.step, finding.name.empty() ? "" : ", ", finding.name);
}

std::vector<std::string> all_notes(const Report& report) {
  std::vector<std::string> notes;
  if (report.interrupted) notes.push_back(text("The run was interrupted after ", counted(report.steps, "step"), "."));
  notes.insert(notes.end(), report.notes.begin(), report.notes.end());
  return notes;
}

std::string to_text(const Table& table, bool colour) {
  std::vector<std::size_t> widths(table.header.size());
  const auto widen = [&](const std::vector<std::string>& cells) {
    for (std::size_t column = 0; column < cells.size(); ++column) {
      widths[column] = std::max(widths[column], characters(visible(cells[column])));
    }
  };
  widen(table.header);
  std::ranges::for_each(table.rows, widen);
  std::string lines = inked(table_line(table.header, widths, table.alignment), Ink::faint, colour) + '\n';
  for (const auto& row : table.rows) lines += table_line(row, widths, table.alignment) + '\n';
  return lines;
}

Table group_table(const Report& report) {
  Table table{{"group", "", "tensors", "verdict", "largest relative difference"}, "llrlr", {}};
  const bool only_outputs = std::ranges::all_of(report.groups, [](const GroupSummary& group) {
    return (group.compared > 0) == (group.name == to_string(Group::output));
  });
  for (const GroupSummary& group : report.groups) {
    if (only_outputs && group.compared == 0) continue;
    std::vector<std::string> row{group.name, std::string(group_meaning(group.name)), text(group.compared),
                                 "not compared", ""};
    if (group.compared > 0) {
      row[3] = group.diverged > 0 ? text(group.diverged, " diverged") : std::string(to_string(group.verdict));
      row[4] = rounded(group.largest_relative, 2);
    }
    table.rows.push_back(std::move(row));
  }
  return table;
}

Table tensor_table(const FirstDivergence& first, std::size_t most) {
  Table table{{text("diverged at step ", first.step), "largest difference", "relative", ""}, "lrrl", {}};
  for (const Difference& tensor : first.tensors) {
    if (table.rows.size() == most) {
      table.rows.push_back({text("and ", first.tensors.size() - most, " more"), "", "", ""});
      break;
    }
    std::string remark = tensor.remark;
    if (remark.empty() && tensor.excess && std::isfinite(*tensor.excess)) {
      remark = text(rounded(*tensor.excess, 2), " times what rounding explains");
    }
    table.rows.push_back({tensor.name, tensor.absent ? "absent" : rounded(tensor.largest),
                          tensor.absent ? "" : rounded(tensor.relative, 2), remark});
  }
  return table;
}

std::string inked(std::string_view text, Ink ink, bool colour) {
  constexpr std::array<std::string_view, 6> codes{"1", "2", "1;31", "1;32", "1;33", "36"};
  if (!colour) return visible(text);
  return detail::text("\x1b[", codes.at(static_cast<std::size_t>(ink)), 'm', visible(text), "\x1b[0m");
}

}  // namespace lockstep::parity
