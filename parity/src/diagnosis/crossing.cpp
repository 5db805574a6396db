#include "diagnosis/crossing.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace lockstep::parity {

void part_crossing_pairs(Alignment& alignment) {
  struct Visit {
    Which side;
    int node;
  };
  enum class State { fresh, open, done };
  const auto partner_of = [&](Visit at) -> int& {
    return (at.side == Which::left ? alignment.left : alignment.right).partners[at.node];
  };
  Both<std::vector<State>> states{std::vector<State>(alignment.left.partners.size()),
                                  std::vector<State>(alignment.right.partners.size())};
  const auto mark = [&](Visit at, State state) {
    states[at.side][at.node] = state;
    if (partner_of(at) != none) states[opposite(at.side)][partner_of(at)] = state;
  };
  // A pair is one node here, with the inputs of both.
  const auto unfinished_input = [&](Visit at) -> std::optional<Visit> {
    for (const Visit each : {at, Visit{opposite(at.side), partner_of(at)}}) {
      if (each.node == none) continue;
      for (const Value input : alignment[each.side][each.node].inputs) {
        if (states[each.side][input.node] != State::done) return Visit{each.side, input.node};
      }
    }
    return std::nullopt;
  };
  for (int start = 0; start < alignment.right.trace.size();) {
    std::vector<Visit> path{{Which::right, start}};
    std::optional<Visit> next;
    while (!path.empty()) {
      next = unfinished_input(path.back());
      mark(path.back(), next ? State::open : State::done);
      if (next && states[next->side][next->node] == State::open) break;
      next ? path.push_back(*next) : path.pop_back();
    }
    if (path.empty()) {
      ++start;
      continue;
    }
    for (const Visit at : path) mark(at, State::fresh);
    const auto on_right = [&](Visit at) { return at.side == Which::right ? at.node : partner_of(at); };
    const auto is_next = [&](Visit at) { return at.node == (at.side == next->side ? next->node : partner_of(*next)); };
    const std::ranges::subrange cycle(std::ranges::find_if(path, is_next), path.end());
    // Equal values are the surest evidence, so such a pair goes last.
    const Visit weakest = std::ranges::min(cycle, {}, [&](Visit at) {
      return partner_of(at) == none ? 2 : alignment.equal[on_right(at)] ? 1 : 0;
    });
    const int theirs = on_right(weakest);
    alignment.equal[theirs] = false;
    alignment.left.partners[std::exchange(alignment.right.partners[theirs], none)] = none;
  }
}

}  // namespace lockstep::parity
