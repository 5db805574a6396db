#pragma once

#include "check/sides.hpp"
#include "compare/novelty.hpp"
#include "sides/script/script.hpp"

namespace lockstep::parity::script {

/// How far scripts are watched.
struct WatchLimits {
  std::int64_t steps = 0;
  std::optional<double> seconds;
};

/// For all turns from now on, and with the time counted from now.
Order order_to_watch(const WatchLimits& limits);

/// What watching has shown.
struct Watched {
  /// The turns that do something new, each with whether the real runs had parted before it.
  std::map<std::int64_t, bool> novel;
  /// For each turn from the first: a hash of its losses and settings.
  Both<std::vector<std::uint64_t>> courses;
  std::int64_t steps = 0;
  bool has_ended = false;
  /// If both have failed at one step.
  std::optional<ScriptNote> failure;
};

/// Follows two scripts past their judged steps, without shadows.
class Watch {
 public:
  /// The scripts must outlive it.
  Watch(const Both<Script*>& scripts, WatchLimits limits) : scripts_(scripts), limits_(limits) {}

  /// After each turn that has a shadow.
  void note_judged() { note(true); }
  /// The real losses and settings of a further step. It is an `Error` if one side fails where the other goes on.
  /// Between sides that are no longer `together`, nothing new is looked for.
  std::optional<PairedTurns> next(bool together);
  const Watched& found() const { return found_; }

 private:
  void note(bool is_judged);
  /// Whether it has taken a step, and not only a tail.
  bool step(Which side);
  Turn turn_of(Which side) const;

  Both<Script*> scripts_;
  WatchLimits limits_;
  Order order_;
  Novelty novelty_;
  Watched found_;
  bool is_over_ = false;
};

std::uint64_t course_of(const Digest& digest);
/// Those of an optimizer's settings that are numbers, for the curves.
void add_settings(const Settings& settings, int optimizer, Values& values);
/// With `joined`, their sum.
void add_losses(const std::vector<double>& losses, bool joined, Values& values);

}  // namespace lockstep::parity::script
