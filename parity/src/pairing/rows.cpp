#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

/// Where many rows are nearly equal, any of them will do.
constexpr int most_candidates = 256;

}  // namespace

std::optional<RowIndex::Place> RowIndex::find(const Rows::Row& row, std::int64_t width, double within,
                                              std::optional<Place> preferred) const {
  const auto found = rows_.find(width);
  if (found == rows_.end()) return std::nullopt;
  const auto& rows = found->second;
  const double reach = 2 * within * std::sqrt(row[1] / static_cast<double>(width));
  std::optional<Place> best;
  double least = within;
  const auto consider = [&](const auto& entry) {
    const auto& [other, place] = entry.second;
    const double gap = gap_between(row, other, width);
    if (gap <= within && (!best || place == preferred || (gap < least && best != preferred)))
      std::tie(best, least) = std::pair(place, gap);
  };
  const auto middle = rows.lower_bound(row[2]);
  int count = 0;
  for (auto above = middle; above != rows.end() && above->first <= row[2] + reach && ++count < most_candidates; ++above)
    consider(*above);
  count = 0;
  for (auto below = std::make_reverse_iterator(middle);
       below != rows.rend() && below->first >= row[2] - reach && ++count < most_candidates; ++below)
    consider(*below);
  return best;
}

}  // namespace lockstep::parity::script
