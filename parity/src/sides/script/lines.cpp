#include "sides/script/lines.hpp"

#include <algorithm>
#include <ranges>

#include "lockstep/detail/context.hpp"

namespace lockstep::parity::script {
namespace {

// What each way of getting from a line to another costs.
constexpr int to_next_lead = 2;
constexpr int to_same_statement = 1;
constexpr int to_assignment = 3;
constexpr int to_definition = 5;
constexpr int for_a_word = -3;
constexpr int for_making_data = -8;
constexpr int furthest = 20;

/// Longer scripts are compared as sets of lines, which does not show a line that has moved.
constexpr std::size_t largest_table = 50'000'000;

using Texts = std::vector<std::pair<Source, std::string_view>>;

/// A file that both sides use has no line that differs.
Texts own_texts(const Outline& outline, const Outline& other) {
  Texts texts;
  for (const auto& [source, line] : outline.lines()) {
    if (!other.lines().contains(source)) texts.emplace_back(source, line.text);
  }
  return texts;
}

/// The lines that are not in a longest common subsequence.
Both<std::set<Source>> changed_lines(const Texts& left, const Texts& right) {
  Both<std::set<Source>> changed;
  const std::size_t width = right.size() + 1;
  if (left.size() * width > largest_table) {
    const Both<const Texts*> texts{&left, &right};
    for (const Which side : both_sides) {
      std::set<std::string_view> known;
      for (const auto& [source, text] : *texts[opposite(side)]) known.insert(text);
      for (const auto& [source, text] : *texts[side]) {
        if (!known.contains(text)) changed[side].insert(source);
      }
    }
    return changed;
  }
  std::vector<int> common((left.size() + 1) * width);
  const auto from = [&](std::size_t our, std::size_t their) -> int& { return common[our * width + their]; };
  for (std::size_t our = left.size(); our-- > 0;) {
    for (std::size_t their = right.size(); their-- > 0;) {
      from(our, their) = left[our].second == right[their].second ? from(our + 1, their + 1) + 1
                                                                 : std::max(from(our + 1, their), from(our, their + 1));
    }
  }
  for (std::size_t our = 0, their = 0; our < left.size() || their < right.size();) {
    const bool both = our < left.size() && their < right.size();
    if (both && left[our].second == right[their].second) {
      ++our;
      ++their;
    } else if (their == right.size() || (both && from(our + 1, their) >= from(our, their + 1))) {
      changed.left.insert(left[our++].first);
    } else {
      changed.right.insert(right[their++].first);
    }
  }
  return changed;
}

bool share_a_name(const std::set<std::string>& one, const std::set<std::string>& other) {
  return std::ranges::any_of(one, [&](const std::string& name) { return other.contains(name); });
}

bool mentions(const Outline::Line& line, const std::vector<std::string>& words) {
  return std::ranges::any_of(words, [&](const std::string& word) {
    return line.reads.contains(word) || line.assigns.contains(word) ||
           (word.size() > 4 && line.text.find(word) != std::string::npos);
  });
}

}  // namespace

void Outline::add(const Json& sources) {
  for (const auto& [file, lines] : sources.items()) {
    for (const Json& line : lines) {
      lines_[{detail::intern(file), line.at("number")}] = {line.at("text"), line.at("reads"), line.at("assigns"),
                                                           line.at("inside"), line.value("statement", 0)};
    }
  }
}

std::string_view Outline::text_of(const Source& source) const {
  const auto found = lines_.find(source);
  return found == lines_.end() ? std::string_view() : found->second.text;
}

LineFinder::LineFinder(const Outline& left, const Outline& right)
    : outlines_{&left, &right}, changed_(changed_lines(own_texts(left, right), own_texts(right, left))) {
  const Texts ours = own_texts(left, right);
  const Texts theirs = own_texts(right, left);
  for (std::size_t our = 0, their = 0; our < ours.size() && their < theirs.size(); ++our, ++their) {
    const Both<std::size_t> start{our, their};
    while (our < ours.size() && is_changed(Which::left, ours[our].first)) ++our;
    while (their < theirs.size() && is_changed(Which::right, theirs[their].first)) ++their;
    for (std::size_t line = 0; line < std::min(our - start.left, their - start.right); ++line) {
      replaced_.emplace(ours[start.left + line].first, theirs[start.right + line].first);
      if (our - start.left == their - start.right) edited_.insert(ours[start.left + line].first);
    }
  }
}

Source LineFinder::on_right(const Source& source) const {
  const auto found = replaced_.find(source);
  return found == replaced_.end() ? source : found->second;
}

Source LineFinder::twin_of(Which side, const Source& source) const {
  const auto& lines = outlines_[opposite(side)]->lines();
  const auto is_twin = [&](const auto& line) { return line.second.text == outlines_[side]->text_of(source); };
  return std::ranges::count_if(lines, is_twin) == 1 ? std::ranges::find_if(lines, is_twin)->first : Source();
}

std::map<Source, int> LineFinder::distances(Which side, const Leads& leads) const {
  const std::map<Source, Outline::Line>& lines = outlines_[side]->lines();
  std::set<std::pair<int, Source>> pending;
  for (const Source& lead : leads.lines[side]) pending.emplace(to_next_lead * pending.size(), lead);
  for (const Source& source : changed_[side]) {
    if (mentions(lines.at(source), leads.words)) pending.emplace(to_definition, source);
  }
  std::map<Source, int> reached;
  while (!pending.empty() && !changed_[side].empty()) {
    const auto [cost, source] = pending.extract(pending.begin()).value();
    const auto line = lines.find(source);
    if (cost > furthest || line == lines.end() || !reached.emplace(source, cost).second) continue;
    for (const auto& [other_source, other] : lines) {
      if (other_source.file == source.file && other.statement == line->second.statement) {
        pending.emplace(cost + to_same_statement, other_source);
      } else if (leads.follows_names && share_a_name(line->second.reads, other.assigns)) {
        pending.emplace(cost + to_assignment, other_source);
      } else if (leads.in_unseen_code && share_a_name(line->second.reads, other.inside)) {
        pending.emplace(cost + to_definition, other_source);
      }
    }
  }
  std::erase_if(reached, [&](const auto& entry) { return !is_changed(side, entry.first); });
  for (auto& [source, cost] : reached) {
    // A line that only repeats one of the other script's says nothing new of the word.
    const auto repeats = [&](const auto& other) { return other.second.text == lines.at(source).text; };
    if (mentions(lines.at(source), leads.words) && std::ranges::none_of(outlines_[opposite(side)]->lines(), repeats))
      cost += for_a_word;
    // Data that enters already different was made so before the line that uses it.
    if (leads.in_unseen_code && mentions(lines.at(source), {"np", "numpy"})) cost += for_making_data;
  }
  return reached;
}

Blame LineFinder::blame(const Leads& leads, Which preferred) const {
  Blame blame;
  int least = furthest + 1;
  for (const Which side : {preferred, opposite(preferred)}) {
    const Lines& own = leads.lines[side];
    const auto changed = std::ranges::find_if(own, [&](const Source& source) { return is_changed(side, source); });
    if (!own.empty()) blame.sources[side] = changed == own.end() ? own.front() : *changed;
    for (const auto& [source, cost] : distances(side, leads)) {
      // Of two changed lines, the one that runs first is the likelier, though only one side may have ops of its own
      // there.
      const Lines& others = leads.lines[opposite(side)];
      const auto is_counterpart = [&](const Source& other) { return on_right(other) == on_right(source); };
      const bool runs_later = std::ranges::any_of(others | std::views::drop(1), is_counterpart);
      if (cost + runs_later >= least) continue;
      least = cost + runs_later;
      blame.first = source;
      blame.is_changed = true;
    }
  }
  // The right is usually the newer script, and so the one to mend.
  if (edited_.contains(blame.first) || on_right(blame.first) == blame.sources.right)
    blame.first = on_right(blame.first);
  if (!blame.is_changed) blame.first = blame.sources[blame.sources[preferred] ? preferred : opposite(preferred)];
  return blame;
}

}  // namespace lockstep::parity::script
