#include "diagnosis/script/landmark_goal.hpp"

#include <algorithm>
#include <ranges>

namespace lockstep::parity::script {
namespace {

/// Of an end's rows, so many are held against the other side's in each trial.
constexpr std::size_t most_probed_rows = 64;

/// How far each of `own` is from the nearest of `others`.
Miss miss_among(const std::vector<Rows::Row>& own, const std::vector<Rows::Row>& others, std::int64_t width) {
  if (others.empty()) return {};
  Miss miss{.gap = 0};
  const std::size_t stride = 1 + own.size() / most_probed_rows;
  for (std::size_t place = (own.size() - 1) % stride; place < own.size(); place += stride) {
    const auto gap = [&](const Rows::Row& other) { return gap_between(own[place], other, width); };
    const Rows::Row& nearest = *std::ranges::min_element(others, {}, gap);
    miss.gap = gap(nearest) <= miss.gap ? miss.gap : gap(nearest);
    miss.errors.insert(miss.errors.end(),
                       {own[place][0] - nearest[0], own[place][2] - nearest[2], own[place][3] - nearest[3]});
  }
  return miss;
}

/// Of a row of a block that begins at the first row of `outer`.
std::int64_t place_in(const Shape& outer, const Shape& block, std::int64_t row) {
  std::int64_t place = 0;
  std::int64_t stride = 1;
  for (int axis = block.rank() - 2; axis >= 0; --axis) {
    place += row % block[axis] * stride;
    row /= block[axis];
    stride *= outer[axis];
  }
  return place;
}

/// Whether the small side's rows have the same neighbours in the large side's end, and are not gathered from several
/// examples. That can be told only where no axes have been merged.
bool lies_in_one_block(const Rows& own, const Landmarks& marks, const OutputPair& pair) {
  const Which large = opposite(marks.small);
  const Shape& outer = pair.traces[large][marks.ends[large]].shape;
  const Shape& inner = own.whole.shape;
  if (inner.rank() != outer.rank() || inner.rank() < 3 || !std::ranges::equal(inner, outer, std::less_equal()))
    return true;
  const auto holds = [&](std::int64_t place, const Rows::Row& row) {
    const auto found = std::ranges::lower_bound(marks.places, place);
    return found != marks.places.end() && *found == place &&
           gap_between(row, marks.rows[large][found - marks.places.begin()], own.width()) <= marks.within;
  };
  return std::ranges::any_of(marks.places, [&](std::int64_t start) {
    return std::ranges::all_of(std::views::iota(std::int64_t{0}, std::ssize(own.rows)), [&](std::int64_t row) {
      return holds(start + place_in(outer, inner, row), own.rows[row]);
    });
  });
}

}  // namespace

Goal goal_at(const Landmarks& marks, Which side, const OutputPair& pair, Excerpt& excerpt) {
  const int end = excerpt.place_of(side, marks.ends[side]);
  if (marks.places.empty()) return goal_of(excerpt, end, pair.wanted[side], pair.within, true);
  const auto miss = [&, side, end](const Excerpt::Variation& variation) {
    const std::optional<std::vector<Rows>> found = excerpt.rows({end}, variation);
    if (!found || found->front().whole.shape != excerpt[end].shape) return Miss();
    const Rows& own = found->front();
    if (side == marks.small) {
      Miss own_miss = miss_among(own.rows, marks.rows[opposite(side)], own.width());
      if (own_miss.gap <= marks.within && !lies_in_one_block(own, marks, pair)) own_miss.gap = INFINITY;
      return own_miss;
    }
    std::vector<Rows::Row> open;
    open.reserve(marks.places.size());
    for (const std::int64_t place : marks.places) open.push_back(own.rows.at(place));
    return miss_among(marks.rows[marks.small], open, own.width());
  };
  return {miss, std::min(marks.within, std::max(miss({}).gap / 100, Tolerance::mended_gap(0)))};
}

}  // namespace lockstep::parity::script
