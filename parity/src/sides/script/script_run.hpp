#pragma once

#include "sides/run.hpp"
#include "sides/script/port.hpp"

namespace lockstep::parity::script {

/// What two scripts' runs have in common. Their results get common names only once both have taken a turn.
class ScriptPair {
 public:
  /// `steps` is how often each optimizer is to update. Gradients that are wrong at a line which `ignored` selects are
  /// noted, and are no divergence.
  ScriptPair(const Launch& left, const Launch& right, std::int64_t steps, std::function<bool(const Source&)> ignored);

  /// Takes a turn on each side, one after the other. False once the check is over.
  bool advance();
  Turn turn(Which side) const;
  const Script& operator[](Which side) const { return side == Which::left ? left_ : right_; }
  const std::vector<Result>& results() const { return results_; }
  /// Of the optimizer that has come least far.
  std::int64_t updates() const;
  bool interrupted() const { return interrupted_; }

  void inspect(Which side, Comparison& comparison, Diagnosis& diagnosis);
  void explain(Tolerance& tolerance, Diagnosis& diagnosis);
  void finish(Which side, Diagnosis& diagnosis) const;

 private:
  Script& script(Which side) { return side == Which::left ? left_ : right_; }
  bool is_done(const Script& script) const;
  void number_steps();
  std::set<Key> incomparable_losses() const;
  std::set<Key> incomparable_by_hand() const;
  void check_gradients(Comparison& comparison, Diagnosis& diagnosis);
  /// Keeps the shadows from drifting apart.
  void share_equal_state(const Comparison& comparison);
  void note(const ScriptNote& note);
  void watch_statistics(Which side);

  Script left_;
  Script right_;
  std::int64_t steps_;
  std::function<bool(const Source&)> ignored_;
  std::vector<Result> results_;
  /// Set if the scripts use two frameworks.
  std::optional<Port> port_;
  std::int64_t turns_ = 0;
  /// How often each parameter has been updated, and the step that each result of this turn belongs to.
  std::map<std::string, std::int64_t> updates_;
  std::map<Key, std::int64_t> step_numbers_;
  double read_error_ = 0;
  bool diverged_ = false;
  bool interrupted_ = false;
  bool compiled_ = false;
  std::vector<ScriptNote> notes_;
  /// By layer: where its statistics were first read; nothing once they have been written.
  Both<std::map<std::string, std::optional<Symptom>>> statistics_;
};

/// A script as a side.
class ScriptRun final : public Run {
 public:
  ScriptRun(ScriptPair& pair, Which side) : pair_(pair), side_(side) {}

  std::optional<Turn> step(const Cue& cue) override;
  SideSummary summary() const override;
  FlowOrder order(const Turn& turn) const override;
  void inspect(const Turn& turn, Comparison& comparison, Diagnosis& diagnosis) override;
  void explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override;
  std::optional<NonFiniteOrigin> origin_of_non_finite(const Turn& turn, const Key& key) override;
  Values free_results(const Turn& turn, const Comparison& comparison) override;
  void finish(Which side, Diagnosis& diagnosis) override { pair_.finish(side, diagnosis); }

 private:
  ScriptPair& pair_;
  Which side_;
};

}  // namespace lockstep::parity::script
