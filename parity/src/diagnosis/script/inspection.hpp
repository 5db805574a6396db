#pragma once

#include "diagnosis/script/precision.hpp"

namespace lockstep::parity::script {

/// Holds each script against itself at every judged step: its ops against f64, its gradients against finite
/// differences, and its real step against its trace. It also keeps what a reader of the verdict must know of each.
class Inspection {
 public:
  /// The scripts must outlive it. A fault at a line, or of a weight, which `ignored` selects is noted, and is no
  /// divergence.
  Inspection(const Both<const Script*>& scripts, std::function<bool(const Key&)> ignored)
      : scripts_(scripts), ignored_(std::move(ignored)) {}

  /// It is an `Error` if the sides would pass, but a real step is not what its trace gives.
  void inspect(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis);
  void finish(Which side, Diagnosis& diagnosis) const;

 private:
  bool is_ignored(const Source& line) const { return ignored_({Group::other, to_string(line)}); }
  void note(const ScriptNote& note);
  void note_events(Which side);
  void note_packages(Diagnosis& diagnosis) const;
  void watch_statistics(Which side);
  void judge_replicas(Which side, Comparison& comparison) const;
  void judge_audits(Which side, Comparison& comparison, Diagnosis& diagnosis) const;
  void judge_real_steps(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis);
  void judge_rounding(Finding finding, bool is_shared, const StepPair& step, Comparison& comparison,
                      Diagnosis& diagnosis);
  void judge_real_outputs(Comparison& comparison) const;
  void judge_repetition(const StepPair& step, Comparison& comparison, Diagnosis& diagnosis) const;
  void judge_gradients(Comparison& comparison, Diagnosis& diagnosis);

  Both<const Script*> scripts_;
  std::function<bool(const Key&)> ignored_;
  Both<PrecisionSearch> precision_;
  bool compiled_ = false;
  std::vector<ScriptNote> notes_;
  /// Of the latest step.
  Both<std::vector<std::pair<Source, std::int64_t>>> optimizers_;
  Both<std::int64_t> overflows_{};
  /// By layer: where its statistics were first read; nothing once they have been written.
  Both<std::map<std::string, std::optional<Symptom>>> statistics_;
};

}  // namespace lockstep::parity::script
