#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

/// Where many rows are nearly equal, any of them will do.
constexpr int most_candidates = 256;

}  // namespace

std::optional<RowIndex::Place> RowIndex::find(const Rows::Row& row, std::int64_t width, double within,
                                              std::optional<Place> preferred) const {
  const auto entry = nearest(row, width, within, preferred);
  return entry ? std::optional((*entry)->second.second) : std::nullopt;
}

std::optional<RowIndex::Place> RowIndex::take(const Rows::Row& row, std::int64_t width, double within) {
  const auto entry = nearest(row, width, within, {});
  return entry ? std::optional(rows_.at(width).extract(*entry).mapped().second) : std::nullopt;
}

std::optional<RowIndex::Entries::const_iterator> RowIndex::nearest(const Rows::Row& row, std::int64_t width,
                                                                   double within,
                                                                   std::optional<Place> preferred) const {
  const auto found = rows_.find(width);
  if (found == rows_.end()) return std::nullopt;
  const auto& rows = found->second;
  const double reach = 2 * within * std::sqrt(row[1] / static_cast<double>(width));
  std::optional<Entries::const_iterator> best;
  double least = within;
  const auto consider = [&](Entries::const_iterator entry) {
    const auto& [other, place] = entry->second;
    const double gap = gap_between(row, other, width);
    if (gap <= within && (!best || place == preferred || (gap < least && (*best)->second.second != preferred)))
      std::tie(best, least) = std::pair(entry, gap);
  };
  const auto middle = rows.lower_bound(row[2]);
  int count = 0;
  for (auto above = middle; above != rows.end() && above->first <= row[2] + reach && ++count < most_candidates; ++above)
    consider(above);
  count = 0;
  for (auto below = std::make_reverse_iterator(middle);
       below != rows.rend() && below->first >= row[2] - reach && ++count < most_candidates; ++below)
    consider(std::prev(below.base()));
  return best;
}

}  // namespace lockstep::parity::script
