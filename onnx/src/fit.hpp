#pragma once

#include <functional>
#include <map>

#include "traced.hpp"

// A trace has only numbers for extents. So a step is traced at several sizes, and each number that differs between them
// gets a formula that gives it from the extents of tensors.
namespace lockstep::detail {

/// An axis of a value of the first trace.
struct Extent {
  const Graph* graph;
  ValueId value;
  int axis;

  friend auto operator<=>(const Extent&, const Extent&) = default;
};

/// (factor * the product of the extents + bias) / divisor, rounded towards zero.
struct Term {
  std::int64_t factor = 0;
  std::int64_t divisor = 1;
  std::int64_t bias = 0;
  std::vector<Extent> extents;
};

/// The sum of its terms.
using Formula = std::vector<Term>;

std::int64_t evaluate(const Formula& formula, const std::function<std::int64_t(const Extent&)>& size_of);

/// By name, the attributes of a node that vary, with a formula for each of their numbers.
using Varying = std::map<std::string_view, std::vector<Formula>>;
/// Stands among them for a scan's number of rounds.
inline constexpr std::string_view count_name = "its count";
/// Stands among them for the extents of a scan's outputs, one after the other, even if they do not vary. It is absent
/// if one of them has no formula.
inline constexpr std::string_view stacked_name = "its outputs";

/// Along one axis of a slice.
struct Positions {
  std::int64_t start;
  std::int64_t step;
  std::int64_t count;
};

/// What is left of them on an axis of that extent. The formulas of a slice may reach beyond the axis, as its ranges
/// did.
Positions within(const Positions& wanted, std::int64_t extent);
/// Likewise for where an "embed" puts a part of the whole.
std::int64_t start_within(std::int64_t start, std::int64_t part, std::int64_t whole);

struct Fit {
  /// They all run the same ops. All else refers to the first.
  std::vector<Traced> traces;
  std::map<const Node*, Varying> varying;
  /// Of each extent that varies, in each trace.
  std::map<Extent, Integers> sizes;

  const Varying& of(const Node& node) const;
  /// The free axis that it equals in every trace.
  std::optional<std::size_t> free_axis_of(const Extent& extent) const;
};

/// It is an `Error` with the line if the traces run other ops, or if a number has no formula.
Fit fit_sizes(const FreeStep& step);
/// Fits the formulas to one more trace. Nothing changes if it runs other ops or a number then has no formula.
void refit(const FreeStep& step, Fit& fit, Traced trace);

}  // namespace lockstep::detail
