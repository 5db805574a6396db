#pragma once

#include "trace/values.hpp"

namespace lockstep::parity {

/// Of a node's first output in a replay.
struct Summary {
  bool known = false;
  double sum = 0;
  double squares = 0;
  /// Onto a fixed direction, so that it depends on the order of the elements.
  double projection = 0;
  bool finite = true;
  bool has_nan = false;
};

struct Summarised {
  Values results;
  /// By node.
  std::vector<Summary> summaries;
  /// Of the values that fused ops have inside them, each with its number of elements.
  std::vector<std::pair<std::int64_t, Summary>> inner;
};

}  // namespace lockstep::parity
