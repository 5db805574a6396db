#include "names.hpp"

#include <algorithm>

#include "io/formats/bytes.hpp"

namespace lockstep::io {
namespace {

bool is_small(char letter) { return letter >= 'a' && letter <= 'z'; }
bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

std::optional<NamedSplit> split_of_word(std::string_view word) {
  if (word.starts_with("train")) return NamedSplit::train;
  if (word.starts_with("test")) return NamedSplit::test;
  const bool validation =
      word == "val" || word == "valset" || word == "eval" || word == "dev" || word.starts_with("valid");
  return validation ? std::optional(NamedSplit::validation) : std::nullopt;
}

}  // namespace

std::string lower_case(std::string_view name) {
  std::string lower(name);
  for (char& letter : lower) {
    if (is_capital(letter)) letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  for (std::size_t start = 0, end = 0; start < name.size(); start = std::max(end, start + 1)) {
    if (lower_case(name.substr(start, 4)) == "t10k") {
      words.emplace_back("test");
      end = start + 4;
      continue;
    }
    for (end = start; end < name.size() && is_capital(name[end]);) ++end;
    if (end > start + 1 && end < name.size() && is_small(name[end])) {
      --end;
    } else {
      while (end < name.size() && is_small(name[end])) ++end;
    }
    std::string word = lower_case(name.substr(start, end - start));
    if ((word.starts_with('x') || word.starts_with('y')) && split_of_word(word.substr(1))) {
      words.push_back(word.substr(0, 1));
      word.erase(0, 1);
    }
    if (!word.empty()) words.push_back(std::move(word));
  }
  return words;
}

std::optional<NamedSplit> split_in_name(std::string_view name) {
  std::optional<NamedSplit> found;
  for (const std::string& word : words_of(name)) {
    const std::optional<NamedSplit> split = split_of_word(word);
    if (!split || found == split) continue;
    // "train_val" holds training images, and "train_test" both kinds.
    if (found && std::max(*found, *split) == NamedSplit::test && std::min(*found, *split) == NamedSplit::train) {
      return std::nullopt;
    }
    found = std::min(found.value_or(*split), *split);
  }
  return found;
}

std::vector<std::string> words_besides_split(std::string_view name) {
  std::vector<std::string> words = words_of(name);
  std::erase_if(words, [](const std::string& word) { return split_of_word(word).has_value(); });
  return words;
}

NamedSplit choose_split(const std::vector<NamedSplit>& present, Split wanted, const std::vector<std::string>& names) {
  const auto has = [&](NamedSplit split) { return std::ranges::count(present, split) > 0; };
  if (wanted == Split::train && has(NamedSplit::train)) return NamedSplit::train;
  if (wanted == Split::test || !has(NamedSplit::test) || !has(NamedSplit::validation)) {
    if (has(NamedSplit::test)) return NamedSplit::test;
    if (has(NamedSplit::validation)) return NamedSplit::validation;
  }
  refuse("has no ", wanted == Split::train ? "training" : "test or validation", " images, only ",
         printable(detail::list_some(names)));
}

}  // namespace lockstep::io
