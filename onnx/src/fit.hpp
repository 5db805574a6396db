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
/// Stands among them for a scan's number of rounds, and for the length of host data, which is then an `arange`.
inline constexpr std::string_view count_name = "its count";

struct Fit {
  /// They all run the same ops. All else refers to the first.
  std::vector<Traced> traces;
  std::map<const Node*, Varying> varying;

  const Varying& of(const Node& node) const;
};

/// It is an `Error` with the line if the traces run other ops, or if a number has no formula.
Fit fit_sizes(const FreeStep& step);

}  // namespace lockstep::detail
