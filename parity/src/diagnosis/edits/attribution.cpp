#include "diagnosis/edits/attribution.hpp"

#include <algorithm>
#include <ranges>

#include "diagnosis/proof.hpp"

namespace lockstep::parity::script {
namespace {

constexpr std::size_t most_candidates = 8;

/// The first of a finding's lines on one side that lies in one of the edits.
Source line_within(const std::vector<SourceEdit>& edits, const Finding& finding, Which side) {
  std::vector<Source> lines{finding.sources[side]};
  if (side == Which::right && finding.sources.right) lines.insert(lines.begin(), finding.first_source);
  lines.insert(lines.end(), finding.leads[side].begin(), finding.leads[side].end());
  const auto found = std::ranges::find_if(lines, [&](const Source& line) {
    return std::ranges::any_of(edits, [&](const SourceEdit& edit) { return edit.holds(side, line); });
  });
  return found == lines.end() ? Source() : *found;
}

bool leads_to(const Finding& finding, const std::vector<SourceEdit>& edits) {
  return line_within(edits, finding, Which::left) || line_within(edits, finding, Which::right);
}

Source first_code_line(const SourceEdit& edit, Which side) {
  Source line = edit.sources[side];
  for (const std::string_view text : edit.kind == EditKind::lines ? split_lines(edit.texts[side]) : TextLines()) {
    const std::size_t start = text.find_first_not_of(" \t\r\n");
    if (start != std::string_view::npos && text[start] != '#') return line;
    ++line.line;
  }
  return {};
}

/// Of the edit that holds the other side's line, or else of one that changes lines, since those that are only added or
/// removed mostly serve it. Of several the last, since what it needs is defined before it.
Source first_code_line(const std::vector<SourceEdit>& edits, Which side, const Source& other) {
  const auto rank = [&](const SourceEdit& edit) {
    return std::tuple(static_cast<bool>(first_code_line(edit, side)), edit.holds(opposite(side), other),
                      static_cast<bool>(first_code_line(edit, opposite(side))));
  };
  return first_code_line(std::ranges::max(std::views::reverse(edits), {}, rank), side);
}

/// Such a fault lies in how code that both sides share meets a split batch or a cache, and the edit only brings that
/// in.
bool is_of_split(const Finding& finding) {
  return finding.confirmed() && (finding.as<MixesExamples>() != nullptr || finding.as<PartWeights>() != nullptr ||
                                 finding.as<OtherIndex>() != nullptr);
}

std::vector<NamedValues> settings_in(const Finding& finding) {
  if (const auto* examples = finding.as<OtherExamples>()) return examples->loader_settings;
  return finding.as<OtherSetting>() != nullptr ? finding.as<OtherSetting>()->settings : std::vector<NamedValues>();
}

bool has_one_difference(const Diagnosis& diagnosis) {
  return diagnosis.findings.size() == 1 && (diagnosis.complete || diagnosis.findings[0].mends_output) &&
         settings_in(diagnosis.findings[0]).size() <= 1;
}

/// From the reruns that had no edits but the causes': one with these has got past `turn`, and one without them has not.
Experiment by_reruns(const Minimal& minimal, const EditSet& edits, std::int64_t turn) {
  EditSet all;
  for (const EditSet& cause : minimal.causes) all.insert(cause.begin(), cause.end());
  const auto any_rerun = [&](bool has_them) {
    return std::ranges::any_of(minimal.reruns, [&](const auto& rerun) {
      const auto& [applied, outcome] = rerun;
      return std::ranges::includes(all, applied) && std::ranges::includes(applied, edits) == has_them &&
             (outcome.passed || outcome.agreed >= turn) == has_them;
    });
  };
  return tried(Evidence::rerun, any_rerun(false) ? Outcome::apart : Outcome::unclear, together_if(any_rerun(true)));
}

/// What is left of an edit's two forms without their common start and end, from the beginning of a word on.
Both<std::string_view> changed_words(const SourceEdit& edit) {
  Both<std::string_view> texts{edit.texts.left, edit.texts.right};
  const auto same_start =
      static_cast<std::size_t>(std::ranges::mismatch(texts.left, texts.right).in1 - texts.left.begin());
  const std::size_t gap = texts.left.substr(0, same_start).find_last_of(" ,(");
  for (const Which side : both_sides) texts[side].remove_prefix(gap + 1);
  const auto backwards = std::views::reverse(texts.left);
  const auto same_end = std::ranges::mismatch(backwards, std::views::reverse(texts.right)).in1 - backwards.begin();
  for (const Which side : both_sides) texts[side].remove_suffix(same_end);
  return texts;
}

bool are_one_change(const SourceEdit& one, const SourceEdit& other) {
  const Both<std::string_view> words = changed_words(one);
  return one.kind == EditKind::lines && words.left == changed_words(other).left &&
         words.right == changed_words(other).right;
}

/// Lines that one side lacks, right beside several that it has rewritten, have gone into those.
bool are_one_rewriting(const SourceEdit& one, const SourceEdit& other) {
  const auto touch = [&](Which side) {
    const auto& [first, second] =
        std::minmax(one, other, [&](const auto& a, const auto& b) { return a.sources[side] < b.sources[side]; });
    return first.sources[side].file == second.sources[side].file &&
           second.sources[side].line - first.sources[side].line - first.counts[side] <= 1;
  };
  const auto fewer = [](const SourceEdit& edit) { return std::min(edit.counts.left, edit.counts.right); };
  return one.kind == EditKind::lines && other.kind == EditKind::lines && std::min(fewer(one), fewer(other)) == 0 &&
         std::max(fewer(one), fewer(other)) > 1 && std::ranges::all_of(both_sides, touch);
}

/// The functions that only this side's form of the edit calls.
std::set<std::string_view> own_calls(const SourceEdit& edit, Which side) {
  std::set<std::string_view> calls = names_in(edit.texts[side]);
  std::erase_if(calls, [&](std::string_view name) {
    const auto is_called = [&](Which each) {
      return edit.texts[each].find(std::string(name) + '(') != std::string::npos;
    };
    return !is_called(side) || is_called(opposite(side));
  });
  return calls;
}

/// One edit has lines on one side only, with a call that the other edit has lost on that side.
bool moves_a_call(const SourceEdit& one, const SourceEdit& other) {
  const auto takes_over = [](const SourceEdit& added, const SourceEdit& changed, Which side) {
    const std::set<std::string_view> lost = own_calls(changed, opposite(side));
    return added.texts[opposite(side)].empty() &&
           std::ranges::any_of(own_calls(added, side), [&](std::string_view name) { return lost.contains(name); });
  };
  return std::ranges::any_of(both_sides,
                             [&](Which side) { return takes_over(one, other, side) || takes_over(other, one, side); });
}

std::vector<SourceEdit> shown(const Edits& edits, const EditSet& numbers) {
  std::vector<SourceEdit> all;
  for (const std::size_t number : numbers) all.push_back(edits[number]);
  return all;
}

/// Such as a number or a name, as against a change of what the line does.
bool changes_one_word(const SourceEdit& edit) {
  const Both<std::string_view> words = changed_words(edit);
  return std::ranges::all_of(both_sides,
                             [&](Which side) { return words[side].find_first_of(" (\n") == std::string_view::npos; });
}

/// The edits choose another way to compute the same, which is meant, and the replay has found a fault along that way.
bool only_switch_on(const std::vector<SourceEdit>& edits, const Finding& finding) {
  if (is_of_split(finding)) return true;
  const bool is_mended =
      finding.is_in_own_code.has_value() && finding.remedy && !std::ranges::all_of(edits, changes_one_word);
  return finding.confirmed() && (finding.is_in_own_code == true || is_mended || finding.as<Rounding>() != nullptr);
}

/// `all` are the edits between the sides, proven or not.
Finding with_edits(Finding finding, std::vector<SourceEdit> edits, const std::vector<SourceEdit>& all) {
  Both<Source> lines;
  for (const Which side : both_sides) {
    lines[side] = line_within(edits, finding, side);
    if (!lines[side]) lines[side] = first_code_line(edits, side, line_within(edits, finding, opposite(side)));
  }
  const bool is_edited = std::ranges::any_of(edits, [&](const SourceEdit& edit) {
    return edit.holds(Which::left, finding.first_source) || edit.holds(Which::right, finding.first_source);
  });
  // An edit may take a script that predicts around the code that is at fault.
  const bool may_go_around = finding.is_in_own_code.has_value() && !is_edited;
  if (!is_edited && only_switch_on(edits, finding)) {
    const Source caller =
        std::ranges::all_of(edits, changes_one_word) ? Source() : line_within(all, finding, Which::right);
    if (lines.left || lines.right) finding.sources = {lines.left, caller ? caller : lines.right};
  } else if (lines.left || lines.right) {
    if (finding.sources.right != lines.right) finding.op_source = finding.sources.right;
    const bool is_lefts = !lines.right || (lines.left && finding.first_source == lines.left && !finding.sources.right);
    finding.first_source = is_lefts ? lines.left : lines.right;
    finding.sources = {lines.left, may_go_around && finding.op_source ? finding.op_source : lines.right};
  }
  // The code is not the same, so no compiler is suspected.
  if (is_edited) finding.compiled.reset();
  // Otherwise the edit is the remedy, and says which of a stretch's lines it is.
  if (!may_go_around) {
    finding.remedy.reset();
    finding.stretch = {};
  }
  finding.is_unlocated = false;
  finding.edits = std::move(edits);
  return finding;
}

/// The finding that tells what these edits do. `is_alone` says that there is nothing else for any to be about.
std::optional<Finding> take_story(std::vector<Finding>& findings, const std::vector<SourceEdit>& edits, bool is_alone) {
  auto story =
      std::ranges::find_if(findings, [&](const Finding& each) { return each.confirmed() && leads_to(each, edits); });
  if (story == findings.end() && is_alone) story = std::ranges::find(findings, true, &Finding::confirmed);
  if (story == findings.end())
    story = std::ranges::find_if(findings, [&](const Finding& each) { return is_alone || leads_to(each, edits); });
  if (story == findings.end()) return std::nullopt;
  Finding taken = std::move(*story);
  findings.erase(story);
  return taken;
}

}  // namespace

Leads leads_among(const Edits& edits, const Diagnosis& diagnosis) {
  Leads leads{.differences = static_cast<std::size_t>(std::ranges::count_if(diagnosis.findings, &Finding::confirmed))};
  for (std::size_t number = 0; number < edits.size(); ++number) {
    const SourceEdit& edit = edits[number];
    const auto has_values = [&](const NamedValues& setting) {
      return std::ranges::all_of(both_sides, [&](Which side) {
        return edit.texts[side].find(detail::attribute_text(setting.values[side])) != std::string::npos &&
               edit.texts[side].find(detail::attribute_text(setting.values[opposite(side)])) == std::string::npos;
      });
    };
    for (const Finding& finding : diagnosis.findings) {
      if (leads_to(finding, {edit}) || std::ranges::any_of(settings_in(finding), has_values))
        leads.edits.insert(number);
    }
  }
  return leads;
}

void attribute(const Edits& edits, const Minimal& minimal, std::int64_t turn, std::int64_t step,
               const std::function<Diagnosis(const EditSet&)>& diagnose_alone, Diagnosis& diagnosis) {
  std::vector<std::pair<EditSet, std::int64_t>> causes;
  for (std::size_t place = 0; place < minimal.causes.size(); ++place) {
    // Edits that make a single op differ between them are one cause, and so is one change on several lines.
    const EditSet& own = minimal.causes[place];
    auto like = std::ranges::find_if(causes, [&](const auto& other) {
      return (minimal.turns[place] == turn && has_one_difference(diagnosis)) ||
             are_one_change(edits[*own.begin()], edits[*other.first.begin()]) ||
             moves_a_call(edits[*own.begin()], edits[*other.first.rbegin()]) ||
             are_one_rewriting(edits[*own.begin()], edits[*other.first.rbegin()]) ||
             are_one_rewriting(edits[*own.rbegin()], edits[*other.first.begin()]);
    });
    if (like == causes.end()) like = causes.emplace(like, EditSet(), minimal.turns[place]);
    like->first.insert(own.begin(), own.end());
  }
  const bool one_at_first = std::ranges::count(std::views::values(causes), turn) == 1;
  std::vector<SourceEdit> all;
  all.reserve(edits.size());
  for (std::size_t number = 0; number < edits.size(); ++number) all.push_back(edits[number]);
  std::vector<Finding> proven;
  for (const auto& [numbers, at] : causes) {
    std::vector<SourceEdit> own = shown(edits, numbers);
    std::optional<Finding> story = at == turn ? take_story(diagnosis.findings, own, one_at_first) : std::nullopt;
    if (!story && causes.size() > 1) {
      Diagnosis alone = diagnose_alone(numbers);
      story = take_story(alone.findings, own, true);
      std::erase_if(diagnosis.findings,
                    [&](const Finding& each) { return story && each.first_source == story->first_source; });
    }
    Finding& finding = proven.emplace_back(
        prove(with_edits(story.value_or(Finding{Edited()}), std::move(own), all), by_reruns(minimal, numbers, at)));
    if (!story) finding.step = step + at - turn;
  }
  if (!causes.empty()) {
    std::ranges::copy_if(diagnosis.findings, std::back_inserter(proven), is_of_split);
    diagnosis.findings = std::move(proven);
    diagnosis.complete = minimal.passes;
  }

  using Kind = ScriptNote::Kind;
  for (const std::size_t number : minimal.candidates | std::views::take(most_candidates))
    diagnosis.findings.push_back(with_edits({.what = Edited(), .step = step}, {edits[number]}, all));
  if (!minimal.candidates.empty()) {
    diagnosis.complete = false;
    diagnosis.notes.emplace_back(ScriptNote{.kind = Kind::out_of_reruns, .number = std::ssize(minimal.candidates)});
  } else if (!minimal.passes && !minimal.was_cut_short && !diagnosis.complete) {
    diagnosis.notes.emplace_back(ScriptNote{causes.empty() ? Kind::edits_do_not_mend : Kind::edits_mend_the_start});
  }
}

}  // namespace lockstep::parity::script
