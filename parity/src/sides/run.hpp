#pragma once

#include "trace/observations.hpp"
#include "trace/signature.hpp"

namespace lockstep::parity {

/// What a side is told for its next step.
struct Cue {
  /// For the side that goes second: the other's turn of this step.
  const Turn* other = nullptr;
  /// Whether to begin from that turn's state, and whether to apply its gradients.
  bool take_state = false;
  bool take_gradients = false;
  /// The two states have the same bits, so a side may leave the shared state out of `Turn::before`.
  bool same_state = false;
};

/// One side of a check: a training run that is taken step by step. Only `step` and `summary` are needed. A side that
/// also gives its turns a trace and a `Replayer` gets measured noise and confirmed causes.
class Run {
 public:
  Run() = default;
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  virtual ~Run() = default;

  /// Nothing once the run has ended. The calls below are about the latest turn.
  virtual std::optional<Turn> step(const Cue& cue) = 0;
  virtual SideSummary summary() const = 0;

  /// Empty if the side does not know.
  virtual FlowOrder order(const Turn& turn) const {
    return turn.replayer != nullptr ? flow_order(turn.trace()) : FlowOrder();
  }
  virtual std::optional<NonFiniteOrigin> origin_of_non_finite(const Turn& /*turn*/, const Key& /*key*/) { return {}; }
  /// For the curves: what the turn would have given, had the side never taken the other's state.
  virtual Values free_results(const Turn& turn, bool /*is_identical*/) { return turn.after; }
  /// After the last step: its notes and symptoms.
  virtual void finish(Which /*side*/, Observations& /*observations*/) {}
};

/// Repeats the other side's turns.
class MirrorRun : public Run {
 public:
  std::optional<Turn> step(const Cue& cue) override { return *cue.other; }
  SideSummary summary() const override { return {}; }
};

}  // namespace lockstep::parity
