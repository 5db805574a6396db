#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/findings.hpp"
#include "diagnosis/signature.hpp"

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
  /// After each step that is judged: the side's own tests, which may condemn tensors and add findings and notes.
  virtual void inspect(const Turn& /*turn*/, Comparison& /*comparison*/, Diagnosis& /*diagnosis*/) {}
  /// At the first divergence, after the traces have been compared: what else the side can find.
  virtual void explain(Which /*side*/, const Comparison& /*comparison*/, Tolerance& /*tolerance*/,
                       Diagnosis& /*diagnosis*/) {}
  virtual std::optional<NonFiniteOrigin> origin_of_non_finite(const Turn& /*turn*/, const Key& /*key*/) { return {}; }
  /// For the curves: what the turn would have given, had the side never taken the other's state.
  virtual Values free_results(const Turn& turn, const Comparison& /*comparison*/) { return turn.after; }
  /// After the last step: its notes and symptoms.
  virtual void finish(Which /*side*/, Diagnosis& /*diagnosis*/) {}
};

/// Repeats the other side's turns.
class MirrorRun : public Run {
 public:
  std::optional<Turn> step(const Cue& cue) override { return *cue.other; }
  SideSummary summary() const override { return {}; }
};

}  // namespace lockstep::parity
