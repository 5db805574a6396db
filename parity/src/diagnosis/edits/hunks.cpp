#include "diagnosis/edits/hunks.hpp"

#include <algorithm>
#include <set>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

/// Two lines are versions of each other from this likeness on, and two texts if this share of their lines are.
constexpr double least_likeness = 0.6;
constexpr double least_shared = 0.65;
/// A text with so few changed lines is worth reruns however little else it has.
constexpr std::size_t few_lines = 12;
/// A line's counterpart is looked for among so many on the other side, which keeps the work linear.
constexpr std::size_t reach = 12;
constexpr std::size_t context_lines = 3;
/// The diff's work and memory grow with the square of the lines that differ.
constexpr std::size_t most_changed_lines = 6000;

std::string_view trimmed(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of(" \t\r\n"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
}

/// The share of neighbouring letters that two lines have in common.
double likeness(std::string_view one, std::string_view other) {
  Both<std::multiset<std::string_view>> pairs;
  const Both<std::string_view> lines{trimmed(one).substr(0, 400), trimmed(other).substr(0, 400)};
  for (const Which side : both_sides) {
    for (std::size_t at = 0; at + 1 < lines[side].size(); ++at) pairs[side].insert(lines[side].substr(at, 2));
  }
  std::vector<std::string_view> common;
  std::ranges::set_intersection(pairs.left, pairs.right, std::back_inserter(common));
  return 2 * static_cast<double>(common.size()) /
         std::max(static_cast<double>(pairs.left.size() + pairs.right.size()), 1.0);
}

/// Of a hunk's lines, those that are versions of each other, in order.
std::vector<Both<std::size_t>> like_lines(const Hunk& hunk, const Both<TextLines>& texts) {
  std::vector<Both<std::size_t>> pairs;
  std::size_t theirs = hunk.right.first;
  for (std::size_t ours = hunk.left.first; ours < hunk.left.end(); ++ours) {
    double best = least_likeness;
    std::size_t found = SIZE_MAX;
    for (std::size_t line = theirs; line < std::min(theirs + reach, hunk.right.end()); ++line) {
      // Of several like lines the nearest is likeliest.
      const double like = likeness(texts.left[ours], texts.right[line]) - 0.03 * static_cast<double>(line - theirs);
      if (like > best) std::tie(best, found) = std::pair(like, line);
    }
    if (found == SIZE_MAX) continue;
    pairs.push_back({ours, found});
    theirs = found + 1;
  }
  return pairs;
}

std::ptrdiff_t open_brackets(const TextLines& lines, LineRange range) {
  std::ptrdiff_t open = 0;
  for (const char letter : text_of(lines, range))
    open += std::ranges::count(std::string_view("([{"), letter) - std::ranges::count(std::string_view(")]}"), letter);
  return open;
}

/// Whether the part's lines stand deeper on one side, so that they belong to a block that the part before has opened.
bool is_indented_otherwise(const Hunk& part, const Both<TextLines>& texts) {
  const auto depth = [&](Which side) { return texts[side][part[side].first].find_first_not_of(" \t"); };
  return part.left.count > 0 && part.right.count > 0 && depth(Which::left) != depth(Which::right);
}

/// Undoing one with the other would take away a name that code which the check never runs may need.
bool assign_other_names(std::string_view one, std::string_view other) {
  const auto target = [](std::string_view line) { return trimmed(line.substr(0, line.find(" = "))); };
  return one.find(" = ") != std::string_view::npos && other.find(" = ") != std::string_view::npos &&
         target(one) != target(other);
}

void add_lines(std::string& patch, char mark, const TextLines& lines, LineRange range) {
  for (std::size_t line = range.first; line < range.end(); ++line)
    patch += detail::text(mark, lines[line], lines[line].ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
}

}  // namespace

TextLines split_lines(std::string_view text) {
  TextLines lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

std::vector<Hunk> hunks_between(const Both<TextLines>& texts) {
  // Myers's algorithm. reached[d][k] is the furthest left line after d changes, of which k have taken a left line.
  std::vector<std::vector<std::uint32_t>> reached;
  const auto takes_left = [&](std::size_t changes, std::size_t taken) {
    return taken == changes || (taken > 0 && reached[changes - 1][taken - 1] >= reached[changes - 1][taken]);
  };
  const auto right_line = [](std::size_t left, std::size_t changes, std::size_t taken) {
    return left + changes - 2 * taken;
  };
  std::optional<std::size_t> end;
  for (std::size_t changes = 0; !end; ++changes) {
    if (changes > most_changed_lines) return {{{0, texts.left.size()}, {0, texts.right.size()}}};
    reached.emplace_back(changes + 1);
    for (std::size_t taken = 0; taken <= changes && !end; ++taken) {
      std::size_t left = changes == 0                 ? 0
                         : takes_left(changes, taken) ? reached[changes - 1][taken - 1] + 1
                                                      : reached[changes - 1][taken];
      std::size_t right = right_line(left, changes, taken);
      for (; left < texts.left.size() && right < texts.right.size() && texts.left[left] == texts.right[right]; ++right)
        ++left;
      reached[changes][taken] = static_cast<std::uint32_t>(left);
      if (left == texts.left.size() && right == texts.right.size()) end = taken;
    }
  }
  std::vector<Hunk> hunks;
  for (std::size_t changes = reached.size() - 1, taken = *end; changes > 0; --changes) {
    const std::size_t from_left = takes_left(changes, taken) ? 1 : 0;
    taken -= from_left;
    const std::size_t left = reached[changes - 1][taken];
    Hunk hunk{{left, from_left}, {right_line(left, changes - 1, taken), 1 - from_left}};
    if (!hunks.empty() && hunks.back().left.first == hunk.left.end()) {
      for (const Which side : both_sides) hunk[side].count += hunks.back()[side].count;
      hunks.pop_back();
    }
    hunks.push_back(hunk);
  }
  std::ranges::reverse(hunks);
  return hunks;
}

std::vector<Hunk> parts_of(const Hunk& hunk, const Both<TextLines>& texts) {
  std::vector<Hunk> parts;
  Both<std::size_t> at{hunk.left.first, hunk.right.first};
  const auto add = [&](Both<std::size_t> end) {
    const Hunk part{{at.left, end.left - at.left}, {at.right, end.right - at.right}};
    at = end;
    if (part.left.count + part.right.count == 0) return;
    if (parts.empty() ||
        (open_brackets(texts.left, parts.back().left) == open_brackets(texts.right, parts.back().right) &&
         !is_indented_otherwise(part, texts)))
      return parts.push_back(part);
    for (const Which side : both_sides) parts.back()[side].count += part[side].count;
  };
  const auto add_unlike = [&](Both<std::size_t> end) {
    // As many lines on each side most likely stand for each other all the same.
    while (end.left - at.left == end.right - at.right && at.left < end.left) {
      const Both<std::size_t> next{at.left + 1, at.right + 1};
      if (assign_other_names(texts.left[at.left], texts.right[at.right])) add({at.left, next.right});
      add(next);
    }
    add(end);
  };
  for (const Both<std::size_t> pair : like_lines(hunk, texts)) {
    add_unlike(pair);
    add({pair.left + 1, pair.right + 1});
  }
  add_unlike({hunk.left.end(), hunk.right.end()});
  return parts;
}

bool are_related(const Both<TextLines>& texts) {
  Both<std::multiset<std::string_view>> lines;
  for (const Which side : both_sides) {
    for (const std::string_view line : texts[side]) {
      if (!trimmed(line).empty()) lines[side].insert(trimmed(line));
    }
  }
  std::vector<std::string_view> common;
  std::ranges::set_intersection(lines.left, lines.right, std::back_inserter(common));
  const std::size_t all = lines.left.size() + lines.right.size();
  if (all - 2 * common.size() <= few_lines) return true;
  if (all - 2 * common.size() > most_changed_lines) return false;
  std::size_t shared = std::min(lines.left.size(), lines.right.size());
  const auto fewer = lines.left.size() < lines.right.size() ? Which::left : Which::right;
  const double needed = least_shared * static_cast<double>(shared);
  for (const Hunk& hunk : hunks_between(texts)) {
    for (std::size_t line = hunk[fewer].first; line < hunk[fewer].end(); ++line)
      shared -= trimmed(texts[fewer][line]).empty() ? 0 : 1;
    shared += like_lines(hunk, texts).size();
  }
  return static_cast<double>(shared) >= needed;
}

std::string text_of(const TextLines& lines, LineRange range) {
  std::string text;
  for (std::size_t line = range.first; line < range.end(); ++line) text += lines[line];
  return text;
}

std::string with_left_lines(const Both<TextLines>& texts, const std::vector<Hunk>& hunks) {
  std::string text;
  const auto add = [&](const TextLines& lines, LineRange range) {
    if (range.count > 0 && !text.empty() && !text.ends_with('\n')) text += '\n';
    text += text_of(lines, range);
  };
  std::size_t at = 0;
  for (const Hunk& hunk : hunks) {
    add(texts.right, {at, hunk.right.first - at});
    add(texts.left, hunk.left);
    at = hunk.right.end();
  }
  add(texts.right, {at, texts.right.size() - at});
  return text;
}

std::string unified_diff(const std::string& name, const std::optional<std::string>& before, const std::string& after) {
  const Both<TextLines> texts{before ? split_lines(*before) : TextLines(), split_lines(after)};
  const std::vector<Hunk> hunks = hunks_between(texts);
  if (hunks.empty()) return "";
  std::string patch = detail::text("--- ", before ? "a/" + name : "/dev/null", "\t\n+++ b/", name, "\t\n");
  for (auto first = hunks.begin(); first != hunks.end();) {
    auto last = first;
    while (last + 1 != hunks.end() && (last + 1)->left.first - last->left.end() <= 2 * context_lines) ++last;
    const std::size_t above = std::min(context_lines, first->left.first);
    const std::size_t below = std::min(context_lines, texts.left.size() - last->left.end());
    patch += "@@";
    for (const Which side : both_sides) {
      const std::size_t count = (*last)[side].end() - (*first)[side].first + above + below;
      patch += detail::text(side == Which::left ? " -" : " +", (*first)[side].first - above + (count > 0 ? 1 : 0), ',',
                            count);
    }
    patch += " @@\n";
    for (std::size_t at = first->left.first - above; first <= last; at = (first++)->left.end()) {
      add_lines(patch, ' ', texts.left, {at, first->left.first - at});
      add_lines(patch, '-', texts.left, first->left);
      add_lines(patch, '+', texts.right, first->right);
    }
    add_lines(patch, ' ', texts.left, {last->left.end(), below});
  }
  return patch;
}

}  // namespace lockstep::parity::script
