#include <algorithm>
#include <cmath>

#include "lockstep/detail/text.hpp"
#include "report/edits.hpp"
#include "report/html/parts.hpp"
#include "report/source.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace html {
namespace {

using detail::text;

constexpr ChartSize large_chart{510, 200};
constexpr ChartSize small_chart{330, 140};
constexpr std::size_t open_statistics = 6;
constexpr std::size_t most_tensors = 500;
constexpr std::size_t most_sites = 12;
constexpr std::size_t most_edited_lines = 200;

std::string section(std::string_view title, std::string_view explanation, std::string_view body) {
  return text("<section><h2>", escape(title), "<small>", escape(explanation), "</small></h2>\n", body, "</section>\n");
}

std::string folded(std::string_view summary, std::string_view body) {
  return text("<details><summary>", escape(summary), "</summary>", body, "</details>");
}

std::string side_summary(const SideSummary& side, std::string_view name) {
  return text("<div><b class='key ", name, "'>", name, "</b><span>", escape(side.description), "</span><small>",
              side.step_ms ? milliseconds(*side.step_ms) + " per step" : "", "</small></div>");
}

std::string header(const Report& report) {
  return text("<header class=", report.verdict, "><div><p class=scenario>Lockstep",
              report.scenario.empty() ? "" : " · ", escape(report.scenario), "</p><h1><b>", report.verdict, "</b> ",
              escape(verdict_detail(report)), "</h1><p class=muted>",
              escape(conditions(report.data, report.threads, report.options)), "</p></div><div class='card sides'>",
              side_summary(report.left, "left"), side_summary(report.right, "right"), "</div></header>\n");
}

std::string excerpt(const std::string& place, const SideSummary& side) {
  if (place.empty()) return "";
  std::string lines;
  for (const SourceLine& line : read_source(place, 1, side)) {
    lines +=
        text(line.named ? "<span class=named>" : "<span>", "<i>", line.number, "</i>", escape(line.text), "</span>");
  }
  return text("<div class=source><code>", escape(place), "</code>", lines.empty() ? "" : text("<pre>", lines, "</pre>"),
              "</div>");
}

std::string cause_side(std::string_view name, const std::string& value, const std::string& quoted) {
  return text("<div><p><b class='key ", name, "'>", name, "</b><code class=value>", escape(value), "</code></p>",
              quoted, "</div>");
}

std::string diff(const Cause& cause) {
  std::string lines;
  for (const DiffLine& line : diff_lines(cause, most_edited_lines)) {
    const char* look = line.mark == '-' ? "removed" : line.mark == '+' ? "added" : "place";
    lines += text("<span class=", look, "><i>", line.mark, "</i>", escape(line.text), "</span>");
  }
  if (lines.empty()) return "";
  return text("<div class=source><code>", cause.confirmed ? "The edit that was run" : "An edit that is left to try",
              ": the right's form (-), and the left's in its place (+)</code><pre>", lines, "</pre></div>");
}

std::string cause_card(const Report& report, const Cause& cause) {
  const auto [own_lines, quotes_source, values] = layout_of(report, cause);
  std::string card =
      text("<article class='card cause'><h3><span>", escape(cause_title(report, cause)), "</span><small class=tag>",
           cause.kind, "</small><small class='tag ",
           cause.confirmed ? text("good'>confirmed by ", cause.evidence) : "doubt'>unconfirmed", "</small></h3>");
  if (!cause.advice.empty()) card += text("<p class=advice>", escape(cause.advice), "</p>");
  card += diff(cause);
  if (values) {
    card += text(
        "<div class=pair>", cause_side("left", cause.left, own_lines ? excerpt(cause.left_source, report.left) : ""),
        cause_side("right", cause.right, own_lines ? excerpt(cause.right_source, report.right) : ""), "</div>");
  }
  if (quotes_source) card += excerpt(cause.source, side_of_source(report, cause));
  card += excerpt(cause.op_source, report.right) + excerpt(cause.library_source, {});
  if (!cause.other_sites.empty()) {
    std::string sites;
    for (const std::string& site : cause.other_sites) sites += text(sites.empty() ? "" : ", ", escape(site));
    const std::string list = text("<p class='muted also'>Also in ", sites, "</p>");
    card += cause.other_sites.size() > most_sites ? folded("The other layers", list) : list;
  }
  return card + "</article>\n";
}

std::string causes(const Report& report) {
  if (report.causes.empty()) return "";
  std::string cards;
  for (const Cause& cause : report.causes) cards += cause_card(report, cause);
  return section(causes_heading(report), "", cards);
}

std::string health(const Report& report) {
  if (report.health.empty()) return "";
  std::string cards;
  for (const HealthFinding& finding : merged_findings(report)) {
    cards += text("<article class='card finding'><h3><span>", finding.kind, "</span><small>",
                  escape(health_place(finding)), "</small></h3><p>", escape(finding.detail), "</p>",
                  excerpt(finding.source, side_of_source(report, finding)), "</article>\n");
  }
  return section("Health", "what is wrong with one side, whatever the other does", cards);
}

std::string notes(const Report& report) {
  std::string items;
  for (const std::string& note : all_notes(report)) items += text("<li>", escape(note), "</li>");
  return items.empty() ? items : text("<ul class=notes>", items, "</ul>\n");
}

std::optional<std::int64_t> first_step(const Report& report) {
  return report.first ? std::optional(report.first->step) : std::nullopt;
}

std::string losses(const Report& report) {
  if (report.losses.empty()) return "";
  std::string charts;
  const bool in_threes = report.losses.size() == 3 || report.losses.size() > 4;
  for (const Curve& loss : report.losses) {
    charts += chart(loss, report.curve_steps, first_step(report), in_threes ? small_chart : large_chart);
  }
  return section("Losses", report.first ? "by step; the dotted line marks the first divergence" : "by step",
                 text("<div class='charts", in_threes ? " small" : "", "'>", charts, "</div>"));
}

std::string settings(const Report& report) {
  std::string charts;
  for (const Curve& setting : report.settings)
    charts += chart(setting, report.map_steps, first_step(report), large_chart);
  return charts.empty() ? "" : section("Settings that differ", "by step", text("<div class=charts>", charts, "</div>"));
}

double widest_gap(const Curve& curve) {
  double gap = 0;
  for (std::size_t index = 0; index < std::min(curve.left.size(), curve.right.size()); ++index) {
    gap = std::fmax(gap, std::abs(curve.left[index] - curve.right[index]));
  }
  return gap;
}

std::string statistics(const Report& report) {
  if (report.statistics.empty()) return "";
  std::vector<std::pair<double, const Curve*>> ranked;
  ranked.reserve(report.statistics.size());
  for (const Curve& curve : report.statistics) ranked.emplace_back(report.passed() ? 0 : -widest_gap(curve), &curve);
  std::ranges::sort(ranked);
  // Statistics that agreed at the first divergence have only followed it since.
  const auto states = std::ranges::find(report.groups, "state", &GroupSummary::name);
  const bool follow = !report.passed() && states != report.groups.end() && states->diverged == 0;
  const std::size_t shown = follow ? 0 : open_statistics;
  std::string open;
  std::string rest;
  for (std::size_t index = 0; index < ranked.size(); ++index) {
    (index < shown ? open : rest) += chart(*ranked[index].second, report.map_steps, first_step(report), small_chart);
  }
  const auto grid = [](const std::string& charts) { return text("<div class='charts small'>", charts, "</div>"); };
  return section(
      "Batch-norm statistics",
      report.passed() ? "the mean over the channels" : "the mean over the channels, those furthest apart first",
      grid(open) + (rest.empty()
                        ? ""
                        : folded(text(ranked.size() - shown, follow ? " that agreed at the first divergence" : " more"),
                                 grid(rest))));
}

std::string table_markup(const Table& table) {
  const auto row = [&](const std::vector<std::string>& cells, std::string_view tag) {
    std::string markup = "<tr>";
    for (std::size_t column = 0; column < cells.size(); ++column) {
      markup += text('<', tag, table.alignment[column] == 'r' ? " class=number>" : ">", escape(cells[column]), "</",
                     tag, '>');
    }
    return markup + "</tr>\n";
  };
  std::string markup = "<div class='card table'><table>" + row(table.header, "th");
  for (const auto& cells : table.rows) markup += row(cells, "td");
  return markup + "</table></div>";
}

std::string comparison(const Report& report) {
  std::string body = table_markup(group_table(report));
  if (report.first && !report.first->tensors.empty()) {
    body += folded(text("The ", counted(std::ssize(report.first->tensors), "tensor"),
                        " that diverged first, in the order of the data's flow"),
                   table_markup(tensor_table(*report.first, most_tensors)));
  }
  return section("What was compared", judging(report), body);
}

}  // namespace

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char character : visible(text)) {
    switch (character) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      case '\'': escaped += "&#39;"; break;
      default: escaped += character;
    }
  }
  return escaped;
}

}  // namespace html

std::string to_html(const Report& report) {
  using namespace html;
  const bool has_map = !report.map.empty() && !report.map_steps.empty();
  return text("<!doctype html>\n<html lang=en><head><meta charset=utf-8>\n",
              "<meta name=viewport content='width=device-width, initial-scale=1'>\n",
              "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
              "<title>", report.verdict, report.scenario.empty() ? "" : ": ", escape(report.scenario),
              "</title>\n<style>", style_sheet, "</style></head><body>\n", header(report), causes(report),
              notes(report), settings(report), health(report), losses(report),
              has_map ? section("Layers by step",
                                counted(std::ssize(report.map), "layer") +
                                    ", each by its worst tensor, relative to that tensor's size",
                                layer_map(report))
                      : "",
              statistics(report), comparison(report), "</body></html>\n");
}

}  // namespace lockstep::parity
