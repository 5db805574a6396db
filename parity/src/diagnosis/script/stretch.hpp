#pragma once

#include "diagnosis/by_value.hpp"
#include "diagnosis/script/stories.hpp"

// Programs that were written apart reach one value by other ways, so the first op that differs may well be innocent,
// and ops that only look alike may have been paired. Replays settle where the sides really part and meet again.
namespace lockstep::parity::script {

struct Stretch {
  /// Of nodes of the round's traces. With the left's operand in place of its own, the right gives the left's values.
  Focus focus;
  Both<int> ends{};
  /// Whether that is so as far as the losses.
  bool mends_losses = false;
  std::optional<Remedy> remedy;
  /// Whether another setting of an op mends it on this side.
  Both<bool> is_setting{};

  Both<Lines> lines() const { return {lines_of(focus.own.left), lines_of(focus.own.right)}; }
  std::size_t most_lines() const { return std::max(lines().left.size(), lines().right.size()); }
  bool is_wide() const { return !is_one_place(focus.own.left) && !is_one_place(focus.own.right); }
};

/// The shortest one around the round's change. Nothing if no replay has shown one.
std::optional<Stretch> find_stretch(const Scripts& scripts, const Round& round);

}  // namespace lockstep::parity::script
