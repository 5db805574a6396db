#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include "lockstep/detail/text.hpp"
#include "lockstep/parity/report.hpp"
#include "report/edits.hpp"
#include "report/source.hpp"
#include "report/wording.hpp"
#include "trace/key.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

// The terminal shows the first few of everything; the page and the JSON have the rest.
constexpr std::size_t most_causes = 8;
constexpr std::size_t most_findings = 6;
constexpr std::size_t most_tensors = 5;
constexpr std::size_t most_losses = 4;
constexpr std::size_t most_edited_lines = 24;

std::string omitted(std::size_t count, std::size_t shown) {
  return count > shown ? text("  and ", count - shown, " more, which --html and --json list\n") : "";
}

std::string heading(const Report& report, bool colour) {
  constexpr std::array<std::string_view, 3> words{"IDENTICAL", "ROUNDING", "DIVERGED"};
  const std::string_view word = words.at(static_cast<std::size_t>(report.verdict));
  std::string lines = text(inked(word, report.passed() ? Ink::green : Ink::red, colour), ' ',
                           inked(verdict_detail(report), Ink::bold, colour), '\n');
  lines += visible(text(report.scenario, report.scenario.empty() ? "" : ": ", report.left.description,
                        " (left) against ", report.right.description, " (right)"));
  return text(lines, '\n', inked(conditions(report.data, report.threads, report.options), Ink::faint, colour), '\n');
}

std::string source_text(std::string_view label, const std::string& place, const SideSummary& side, bool colour) {
  if (place.empty()) return "";
  // An installed library's file is known by its path in the package.
  constexpr std::string_view packages = "-packages/";
  const std::size_t installed = place.rfind(packages);
  const std::string shown(installed == std::string::npos ? place : place.substr(installed + packages.size()));
  std::string lines = text(label, inked(shown, Ink::cyan, colour), '\n');
  for (const SourceLine& line : read_source(place, 0, side)) {
    lines += text(std::string(label.size(), ' '), inked("| ", Ink::faint, colour), visible(line.text), '\n');
  }
  return lines;
}

/// What the title does not say already.
std::string cause_tags(const Cause& cause) {
  std::vector<std::string_view> tags;
  if (!cause.subject.empty() && cause.subject != to_string(cause.kind)) tags.push_back(to_string(cause.kind));
  if (!cause.confirmed) tags.emplace_back("unconfirmed");
  return tags.empty() ? "" : text(" (", detail::join(tags), ')');
}

std::string edits_text(const Cause& cause, bool colour) {
  std::string lines;
  for (const DiffLine& line : diff_lines(cause, most_edited_lines)) {
    const Ink ink = line.mark == '-' ? Ink::red : line.mark == '+' ? Ink::green : Ink::cyan;
    lines += text(!lines.empty()    ? "           "
                  : cause.confirmed ? "    fix    "
                                    : "    edit   ",
                  inked(line.mark == ' ' ? line.text : text(line.mark, ' ', line.text), ink, colour), '\n');
  }
  return lines;
}

std::string cause_text(const Report& report, std::size_t index, bool colour) {
  const Cause& cause = report.causes[index];
  constexpr std::string_view indent = "           ";
  const auto [own_lines, quotes_source, values] = layout_of(report, cause);
  std::string lines = text("\n ", index + 1, ". ", inked(cause_title(report, cause), Ink::yellow, colour),
                           inked(cause_tags(cause), Ink::faint, colour), '\n');
  if (values) lines += text("    left   ", inked(cause.left, Ink::bold, colour), '\n');
  if (own_lines) lines += source_text(indent, cause.left_source, report.left, colour);
  if (values) lines += text("    right  ", inked(cause.right, Ink::bold, colour), '\n');
  if (own_lines) lines += source_text(indent, cause.right_source, report.right, colour);
  if (quotes_source) lines += source_text("    at     ", cause.source, side_of_source(report, cause), colour);
  lines += source_text("    shows  ", cause.op_source, report.right, colour);
  lines += source_text("    within ", cause.library_source, {}, colour);
  if (!cause.advice.empty()) lines += text("    advice ", visible(cause.advice), '\n');
  return lines + edits_text(cause, colour);
}

std::string causes_text(const Report& report, bool colour) {
  if (report.causes.empty()) return "";
  std::string lines = text('\n', inked(causes_heading(report), Ink::bold, colour), '\n');
  for (std::size_t index = 0; index < std::min(report.causes.size(), most_causes); ++index) {
    lines += cause_text(report, index, colour);
  }
  return lines + omitted(report.causes.size(), most_causes);
}

std::string health_text(const Report& report, bool colour) {
  const std::vector<HealthFinding> findings = merged_findings(report);
  if (findings.empty()) return "";
  std::string lines = text('\n', inked("Health", Ink::bold, colour), '\n');
  for (std::size_t index = 0; index < std::min(findings.size(), most_findings); ++index) {
    const HealthFinding& finding = findings[index];
    lines +=
        text("  ", inked(to_string(finding.kind), Ink::yellow, colour), " (", visible(health_place(finding)), ")\n");
    if (!finding.detail.empty()) lines += text("    ", visible(finding.detail), '\n');
    lines += source_text("    ", finding.source, side_of_source(report, finding), colour);
  }
  return lines + omitted(findings.size(), most_findings);
}

std::string notes_text(const Report& report) {
  std::string lines;
  for (const std::string& note : all_notes(report)) lines += visible(note) + '\n';
  return lines.empty() ? lines : '\n' + lines;
}

Table side_table(const Report& report) {
  const auto time = [](const SideSummary& side) { return side.step_ms ? milliseconds(*side.step_ms) : "-"; };
  Table table{
      {"side", "", "step time"},
      "llr",
      {{"left", report.left.description, time(report.left)}, {"right", report.right.description, time(report.right)}}};
  for (std::size_t index = 0; index < std::min(report.losses.size(), most_losses); ++index) {
    const Curve& loss = report.losses[index];
    table.header.push_back("last " + loss.name);
    table.alignment += 'r';
    const auto lacked = [&](const Difference& tensor) {
      return tensor.absent && tensor.name == to_string(Key{Group::loss, loss.name});
    };
    const bool absent = report.first && std::ranges::any_of(report.first->tensors, lacked);
    for (const std::size_t side : {0, 1}) {
      const std::vector<double>& values = side == 0 ? loss.left : loss.right;
      table.rows[side].push_back(values.empty() || (absent && std::isnan(values.back())) ? "absent"
                                                                                         : rounded(values.back(), 6));
    }
  }
  return table;
}

}  // namespace

std::string to_text(const Report& report, bool colour) {
  std::string lines =
      text(heading(report, colour), causes_text(report, colour), health_text(report, colour), notes_text(report));
  // Where the causes are proven, the tensors that they moved add nothing.
  if (report.first && !report.first->tensors.empty() && !report.explained) {
    lines += '\n' + to_text(tensor_table(*report.first, most_tensors), colour);
  }
  return text(lines, '\n', to_text(group_table(report), colour), "  ", inked(judging(report), Ink::faint, colour),
              "\n\n", to_text(side_table(report), colour));
}

std::ostream& operator<<(std::ostream& stream, const Report& report) { return stream << to_text(report); }

}  // namespace lockstep::parity
