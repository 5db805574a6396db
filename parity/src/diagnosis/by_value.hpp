#pragma once

#include <functional>
#include <vector>

#include "compare/tolerance.hpp"
#include "diagnosis/suspects.hpp"
#include "trace/summary.hpp"

// The search for causes between sides that are replayed in f64, where equal values are equal to many digits. All that
// is computed before the first cause lines up by value, however it was written. That cause is patched, which lines up
// all that comes before the next, and so on until the results agree.
namespace lockstep::parity {

/// Whether two tensors of `count` elements hold the same values in some order.
bool same_elements(const Summary& left, const Summary& right, std::int64_t count);

/// What the values say of one side's nodes, under the patches so far.
struct NodeValues {
  std::vector<Summary> summaries;
  /// Whether the other side has the same elements somewhere, in any order.
  std::vector<bool> matched;
  /// Whether it has the very same tensor.
  std::vector<bool> equal;
  /// When a node first has an effect on a result that differs; `never` if it has none.
  std::vector<int> times;

  static constexpr int never = std::numeric_limits<int>::max();
};

struct Described {
  Suspect suspect;
  /// Whether it is just what an earlier cause would bring with it, as the gradient of an op that differs is.
  bool may_follow = false;
  /// Whether it shows in an op that the framework added to take a gradient.
  bool in_backward = false;
  /// Whether it rests on a pairing of ops that may only look alike.
  bool is_doubtful = false;
  /// Whether a replay has shown that nothing else is left to part the losses.
  bool mends_losses = false;
  /// Those of the ops that differ, on either side.
  std::set<Source> lines;
};

/// What is known when the earliest change that is left has been found.
struct Round {
  /// The right's has the earlier patches. All numbers of nodes here are of these.
  Both<const Trace*> traces;
  Both<NodeValues> values;
  std::set<Key> apart;
  /// The nodes of that change, and the pairs at which the alignment has the sides meet again, the earliest first.
  Both<std::set<int>> changed;
  std::vector<Both<int>> meetings;
};

struct ValueSearch {
  /// Replays a trace in which each value is a node's first output.
  std::function<Summarised(const Trace&)> summarise;
  /// Each change has its earliest edit first.
  std::function<std::vector<Described>(const Alignment&, const Both<NodeValues>&, std::vector<Change>)> describe;
  /// Tells a doubtful change anew, if replays can show where the sides really part.
  std::function<std::optional<Described>(const Round&, const Described&)> refine;
};

/// The tolerance must outlive them.
Proposals propose_by_value(Tolerance& tolerance, const ValueSearch& search);

/// Where the first value that is not finite, of those that reach the result, was made.
int first_non_finite(const Trace& trace, const std::vector<Summary>& summaries, const Key& key);

}  // namespace lockstep::parity
