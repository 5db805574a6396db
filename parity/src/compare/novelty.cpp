#include "compare/novelty.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "compare/tolerance.hpp"

namespace lockstep::parity::script {

bool Novelty::has_news(Which side, const Digest& own, const Digest& other, bool is_judged) {
  const auto tokens = std::views::values(other.tokens);
  const std::set<std::int64_t> theirs(tokens.begin(), tokens.end());
  bool tells = false;
  bool has_new_place = false;
  std::uint64_t course = 0;
  for (const auto& [number, token] : own.tokens) {
    course = course * 1'000'003 + static_cast<std::uint64_t>(number) + 1;
    const bool is_matched = theirs.contains(token);
    const auto [known, is_first] = places_[side].try_emplace(number, Place{token, is_matched});
    Place& place = known->second;
    has_new_place = has_new_place || is_first;
    // A place that is unlike the other side's and changes at every turn is only written another way.
    if (!is_matched && !is_judged && (is_first || place.was_matched || (place.is_constant && token != place.token)))
      tells = !std::exchange(place.has_told, true) || tells;
    place = {token, is_matched, place.is_constant && token == place.token, place.has_told};
  }
  // What follows the last update is mostly what has followed the others, without a next step.
  const bool is_new_course = own.is_tail ? has_new_place : courses_[side].insert(course).second;
  // Ops that both sides begin to run alike need no look while the bits show that they do the same.
  return (is_new_course && have_parted_) || tells;
}

bool Novelty::losses_jump(const Both<const Digest*>& digests) {
  const auto total = [&](Which side) {
    return std::reduce(digests[side]->losses.begin(), digests[side]->losses.end());
  };
  const double apart = std::abs(total(Which::left) - total(Which::right));
  const double gap = std::isfinite(total(Which::left)) != std::isfinite(total(Which::right)) ? INFINITY : apart;
  const bool jumps =
      gap > Tolerance::loss_jump * largest_gap_ &&
      gap > Tolerance::least_loss_jump * std::min(std::abs(total(Which::left)), std::abs(total(Which::right)));
  if (gap > largest_gap_) largest_gap_ = gap;
  return jumps;
}

bool Novelty::is_new(const Both<const Digest*>& digests, bool is_judged) {
  const auto& [left, right] = digests;
  const auto is_same = [](double one, double other) { return one == other || (std::isnan(one) && std::isnan(other)); };
  const bool part = left->bits != right->bits || !std::ranges::equal(left->losses, right->losses, is_same);
  bool found = part && !std::exchange(have_parted_, true);
  found = has_news(Which::left, *left, *right, is_judged) || found;
  found = has_news(Which::right, *right, *left, is_judged) || found;
  return (losses_jump(digests) || found) && !is_judged;
}

}  // namespace lockstep::parity::script
