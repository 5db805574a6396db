#include "sides/script/update_counts.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace lockstep::parity::script {
namespace {

/// A script may take this many times the steps that are asked for, while some parameter waits for its updates.
constexpr std::int64_t patience = 10;

}  // namespace

void UpdateCounts::add(const std::vector<Json>& turns) {
  for (const Json& turn : turns) {
    std::set<std::string> names;
    for (const Json& update : turn.at("updates")) {
      for (const Json& parameter : update.at("parameters")) names.insert(parameter.at("name").get<std::string>());
    }
    for (const std::string& name : names) ++counts_[{turn.at("rank"), name}];
  }
  is_waiting_ =
      std::ranges::any_of(turns.front().at("optimizers"), [](const Json& each) { return each.at("updates") == 0; });
}

std::int64_t UpdateCounts::fewest() const {
  return counts_.empty() || is_waiting_ ? 0 : std::ranges::min(std::views::values(counts_));
}

bool UpdateCounts::has_enough(std::int64_t steps, std::int64_t turns) const {
  return fewest() >= steps || turns >= patience * steps;
}

}  // namespace lockstep::parity::script
