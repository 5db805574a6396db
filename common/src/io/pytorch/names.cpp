#include "io/pytorch/names.hpp"

#include <algorithm>
#include <optional>

#include "io/formats/bytes.hpp"

namespace lockstep::io {
namespace {

struct Side {
  std::string PyTorchName::* pattern;
  char separator;
};

constexpr Side theirs{&PyTorchName::from, '.'};
constexpr Side ours{&PyTorchName::to, '/'};

/// How much of `name` the pattern covers from `start` on, up to a separator or the end. Appends what each star matched.
std::optional<std::size_t> match(std::string_view pattern, std::string_view name, std::size_t start, char separator,
                                 std::vector<std::string_view>& stars) {
  const std::string_view literal = pattern.substr(0, pattern.find('*'));
  if (!name.substr(start).starts_with(literal)) return std::nullopt;
  start += literal.size();
  if (literal.size() == pattern.size()) {
    return start == name.size() || name[start] == separator ? std::optional(start) : std::nullopt;
  }
  for (std::size_t end = start + 1; end <= name.size() && name[end - 1] != separator; ++end) {
    stars.push_back(name.substr(start, end - start));
    if (const auto covered = match(pattern.substr(literal.size() + 1), name, end, separator, stars)) return covered;
    stars.pop_back();
  }
  return std::nullopt;
}

std::vector<Renamed> rename(std::string_view name, const std::vector<PyTorchName>& names, Side source, Side target) {
  std::vector<Renamed> best;
  const auto consider = [&](const PyTorchName& line) {
    const std::string& pattern = line.*source.pattern;
    if (line.skip && pattern.empty()) return;
    std::vector<std::string_view> stars;
    const std::optional<std::size_t> covered = pattern.empty() ? 0 : match(pattern, name, 0, source.separator, stars);
    if (!covered) return;
    if (!best.empty()) {
      // The line that covers most wins, then the one with the fewest stars.
      const std::string& known = best[0].line.*source.pattern;
      const auto rank = std::pair(*covered, -std::ssize(stars));
      const auto known_rank = std::pair(best[0].covered, -std::ranges::count(known, '*'));
      if (rank < known_rank) return;
      if (rank > known_rank || pattern != known) best.clear();
    }
    std::string renamed;
    auto star = stars.begin();
    for (const char letter : line.*target.pattern) renamed += letter == '*' ? *star++ : std::string_view(&letter, 1);
    std::string rest(name.substr(pattern.empty() ? 0 : std::min(name.size(), *covered + 1)));
    std::ranges::replace(rest, source.separator, target.separator);
    if (!renamed.empty() && !rest.empty()) renamed += target.separator;
    best.push_back({renamed + rest, line, *covered, rest.empty()});
  };
  std::ranges::for_each(names, consider);
  if (best.empty()) consider({});
  return best;
}

}  // namespace

void check_name_map(const std::vector<PyTorchName>& names) {
  for (const PyTorchName& line : names) {
    const std::string shown = text("the name map's line \"", printable(line.from), "\" to \"", printable(line.to), '"');
    if (line.skip && line.from.empty() == line.to.empty()) refuse(shown, " skips, so it needs one of the two names");
    if (!line.skip && std::ranges::count(line.from, '*') != std::ranges::count(line.to, '*')) {
      refuse(shown, " needs as many stars on one side as on the other");
    }
  }
}

std::vector<Renamed> paths_for(std::string_view key, const std::vector<PyTorchName>& names) {
  return rename(key, names, theirs, ours);
}

std::vector<Renamed> keys_for(std::string_view path, const std::vector<PyTorchName>& names) {
  return rename(path, names, ours, theirs);
}

}  // namespace lockstep::io
