#pragma once

#include "compare/comparison.hpp"
#include "pairing/draws.hpp"
#include "pairing/port.hpp"

namespace lockstep::parity::script {

/// Decides what of two scripts is compared with what, what is shared between them, and what is excused.
class Matcher {
 public:
  /// The scripts must outlive it.
  explicit Matcher(const Both<Script*>& scripts) : scripts_(scripts) {}

  /// Once both have taken a turn, or both a tail: their results under common names.
  Both<Turn> match();
  /// For two scripts that do not train: the outputs that are paired at one step.
  Both<Turn> match(std::int64_t step, std::vector<Result> outputs);
  /// After watched turns, whose updates were not counted: from here on each turn is a step.
  void resume() { counts_turns_ = true; }
  /// After a step that has passed. It keeps the shadows from drifting apart.
  void share_equal_state(const Comparison& comparison);

  const std::vector<Result>& results() const { return matches_.results; }
  /// The names of the layers' tensors that were paired last.
  const std::vector<Both<std::string>>& names() const { return names_; }
  FlowOrder order(Which side) const;
  /// Set if the scripts use two frameworks.
  const std::optional<Port>& port() const { return port_; }

  bool shares_draws() const { return draws_.is_on(); }

  /// What it has had to leave out or to share, in any step so far.
  struct Concessions {
    bool losses_apart = false;
    bool losses_scaled = false;
    bool by_hand = false;
    bool regrouped = false;
    Both<std::set<std::string>> uncompared;
  };
  const Concessions& concessions() const { return concessions_; }

 private:
  const Step& step(Which side) const { return scripts_[side]->step(); }
  Turn turn(Which side, std::set<Key> incomparable) const;
  void number_steps();
  std::set<Key> incomparable_losses() const;
  std::set<Key> incomparable_by_hand() const;

  Both<Script*> scripts_;
  std::optional<Port> port_;
  SharedDraws draws_;
  Matches matches_;
  Concessions concessions_;
  /// How often each parameter has been updated, and the step that each result of this turn belongs to.
  std::map<std::string, std::int64_t> updates_;
  std::map<Key, std::int64_t> step_numbers_;
  std::int64_t last_step_ = 0;
  bool counts_turns_ = false;
  std::vector<Both<std::string>> names_;
  /// Whether the sides are seen at the same moments, which an update by hand on one side alone prevents.
  bool is_in_step_ = true;
};

}  // namespace lockstep::parity::script
