#include "report/edits.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"
#include "report/source.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

constexpr std::string_view edit_subject = "edit";

std::string first_line(std::string_view lines) {
  lines.remove_prefix(std::min(lines.find_first_not_of(" \t\r\n"), lines.size()));
  return std::string(lines.substr(0, lines.find_first_of("\r\n")));
}

}  // namespace

Cause cause_of(const std::vector<SourceEdit>& edits) {
  Both<std::string> values;
  for (const Which side : both_sides) {
    for (const SourceEdit& edit : edits) {
      if (values[side].empty()) values[side] = first_line(edit.texts[side]);
    }
    if (values[side].empty()) values[side] = "absent";
  }
  return {.subject = std::string(edit_subject), .left = values.left, .right = values.right};
}

void add_edits(const std::vector<SourceEdit>& edits, Cause& cause) {
  if (edits.empty()) return;
  for (const SourceEdit& edit : edits) {
    cause.edits.push_back(
        {edit.kind, edit.texts.left, edit.texts.right, to_string(edit.sources.left), to_string(edit.sources.right)});
  }
  const bool of_lines = std::ranges::count(edits, EditKind::lines, &SourceEdit::kind) > 0;
  cause.advice += text(cause.advice.empty() ? "" : " ",
                       !cause.confirmed ? "The reruns have neither proved this edit nor ruled it out."
                       : of_lines ? "A rerun with the left's form of this edit on the right removed the difference."
                                  : "A rerun with this part of the command as on the left removed the difference.");
}

std::vector<DiffLine> diff_lines(const Cause& cause, std::size_t most) {
  std::vector<DiffLine> lines;
  for (const CauseEdit& edit : cause.edits) {
    lines.push_back({' ', edit.kind != EditKind::lines ? text(edit.kind)
                          : edit.left.empty()          ? edit.right_source
                                              : text(edit.right_source, ", from the left's ", edit.left_source)});
    for (auto [mark, rest] : {std::pair<char, std::string_view>('-', edit.right), {'+', edit.left}}) {
      while (!rest.empty()) {
        std::string line(detail::take_until(rest, '\n'));
        std::ranges::replace(line, '\t', ' ');
        lines.push_back({mark, line.substr(0, line.find('\r'))});
      }
    }
  }
  if (lines.size() > most) {
    lines[most - 1] = {' ', text("and ", lines.size() - most + 1, " more lines, which --patch writes")};
    lines.resize(most);
  }
  return lines;
}

CauseLayout layout_of(const Report& report, const Cause& cause) {
  // A revision or a capture may have another line under the same number.
  const bool has_other_text =
      !std::ranges::equal(read_source(cause.left_source, 0, report.left),
                          read_source(cause.right_source, 0, report.right), {}, &SourceLine::text, &SourceLine::text);
  const bool is_edited = std::ranges::count(cause.edits, EditKind::lines, &CauseEdit::kind) > 0;
  const bool own_lines = cause.left_source != cause.right_source || has_other_text;
  const bool is_apart = cause.source != cause.left_source && cause.source != cause.right_source;
  return {own_lines && !is_edited, is_apart || (!own_lines && !is_edited), cause.subject != edit_subject};
}

std::string status_of_room(double disk, double memory) {
  return text("These models need about ", rounded(disk / 1e9, 2), " GB in the temporary folder, and ",
              rounded(memory / 1e9, 2), " GB of memory beside the scripts' own.");
}

std::string status_of_second_look(std::int64_t step) {
  return text("Step ", step, " does something new. Running both sides again, to judge it.");
}

std::string status_before_reruns(const Report& report, std::size_t edits) {
  return visible(text("Diverged ", verdict_detail(report), ". Looking for the cause among ",
                      counted(static_cast<std::int64_t>(edits), "edit"), "; Ctrl-C reports what is known."));
}

std::string status_of_rerun(std::int64_t rerun, std::int64_t most, std::size_t candidates) {
  return text(
      "Rerun ", rerun, " of at most ", most, ": ",
      candidates == 0 ? "trying what was found" : counted(static_cast<std::int64_t>(candidates), "edit") + " left");
}

}  // namespace lockstep::parity
