#pragma once

#include "check/history.hpp"
#include "check/sides.hpp"
#include "lockstep/parity/check.hpp"

namespace lockstep::parity {

/// What the side that goes second takes from the leader. Training blows rounding up, so two runs in f32 can only be
/// judged from a shared state.
enum class Sharing {
  nothing,           ///< each runs freely, and is judged until the first divergence
  first_state,       ///< for one program, whose sides must then have the same bits at every step
  until_divergence,  ///< the state and the gradients; later steps have no verdict
  always,
};

/// How two sides are to be held against each other.
struct Pairing {
  Sharing sharing = Sharing::nothing;
  /// The side that takes each step first.
  Which leader = Which::left;
  /// Whether both run the same code. Other first values are then no fault, and a reused graph that differs is stale.
  bool one_program = false;
  /// Whether to look for faults that rounding could hide, where the traces differ.
  bool look_under_noise = true;
  /// The most steps to take.
  std::int64_t steps = 0;
  std::vector<std::string> ignore;
  std::vector<std::string> require;
  Progress progress;
  /// Where several processes run the check, makes one's word on a divergence that of all.
  std::function<bool(bool diverged)> agree = std::identity();
};

struct CheckResult {
  /// With all that is a number or a name; report/ adds the words.
  Report report;
  /// The tensors of `report.first`.
  std::vector<Gap> first_gaps;
  Diagnosis diagnosis;
  /// The bluntest that any step needed.
  Rule rule = Rule::bits;
  Pairing pairing;
};

/// The one loop over steps. It is an `Error` if there was nothing to compare.
CheckResult check_sides(Sides& sides, const Pairing& pairing);

}  // namespace lockstep::parity
