#include "free_batch.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep::detail {

std::string FreeBatch::integers(const std::vector<Integers>& lists) {
  std::string& name = known_[lists];
  if (!name.empty()) return name;
  if (std::ranges::count(lists, lists[0]) == std::ssize(lists)) return name = writer_.integers(lists[0]);

  constexpr std::int64_t first = traced_batches[0];
  static_assert(traced_batches[1] == 2 * first && traced_batches[2] == 5 * first);
  const bool alike = lists[1].size() == lists[0].size() && lists[2].size() == lists[0].size();
  Integers factors;
  Integers divisors;
  Integers offsets;
  for (std::size_t index = 0; index < lists[0].size(); ++index) {
    const std::int64_t rise = alike ? lists[1][index] - lists[0][index] : 0;
    if (!alike || lists[2][index] != lists[0][index] + 4 * rise)
      throw Error("depends on the batch size, and not linearly");
    factors.push_back(rise / std::gcd(rise, first));
    divisors.push_back(first / std::gcd(rise, first));
    offsets.push_back(lists[0][index] - rise);
  }
  if (batch_.empty()) batch_ = writer_.node("Shape", {input_}, {{"end", std::int64_t{1}}});
  std::string scaled = writer_.node("Mul", {batch_, writer_.integers(factors)});
  if (std::ranges::max(divisors) > 1) scaled = writer_.node("Div", {scaled, writer_.integers(divisors)});
  return name = writer_.node("Add", {scaled, writer_.integers(offsets)});
}

std::string FreeBatch::number(const Integers& values, DType dtype) {
  std::vector<Integers> lists;
  for (const std::int64_t value : values) lists.push_back({value});
  const std::string list = integers(lists);
  return writer_.cast(writer_.node("Squeeze", {list}), dtype);
}

}  // namespace lockstep::detail
