#pragma once

#include "sides/program/program_run.hpp"
#include "sides/record/conventions.hpp"
#include "sides/record/record.hpp"

namespace lockstep::parity {

/// A side that reads its turns from a record, from the state after step `start` on.
class RecordRun : public Run {
 public:
  /// The record must outlive it. With `strict`, what the recorder replaced by another record's is a divergence.
  RecordRun(const Record& record, std::int64_t start, Renames renames = {}, bool strict = false);

  std::optional<Turn> step(const Cue& cue) override;
  SideSummary summary() const override { return record_.summary(); }
  FlowOrder order(const Turn& turn) const override;
  void inspect(const Turn& turn, Comparison& comparison, Diagnosis& diagnosis) override;
  void explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override;
  void finish(Which side, Diagnosis& diagnosis) override;

  /// The settings with which the left's trace gives the right's results, in a step that began from this record's state.
  Conventions conventions(Tolerance& tolerance) const;
  const Record& record() const { return record_; }
  /// Before the next step.
  const Values& state() const { return state_; }
  const Metadata& metadata() const { return file_.metadata; }

 private:
  const Record& record_;
  Renames renames_;
  bool strict_;
  std::int64_t start_;
  std::int64_t step_;
  RecordStep file_;
  Values state_;
  /// Whether the optimizers' state can be worked out, and only so: from the gradients of every step since the first.
  bool only_gradients_;
  note::Replaced replaced_;
};

/// The second of two records. It can tell whether their states have parted, and how large rounding is: from a third
/// record in f64, or from the scenario that they name, which follows the first and has no say in their values.
class SecondRecordRun final : public RecordRun {
 public:
  /// It is an error if the two do not start from one state.
  SecondRecordRun(const Record& record, const RecordRun& first, std::int64_t start, std::int64_t last,
                  const CompareOptions& options);

  std::optional<Turn> step(const Cue& cue) override;
  void explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override;

 private:
  /// The first tensor whose values differ by more than a few ulps. Other names and shapes are a matter for the verdict.
  std::optional<Key> state_apart(const Values& other, const Values& own) const;
  bool follow_with_scenario(const Turn& led);
  void compare_conventions(const StepPair& step, Diagnosis& diagnosis) const;

  const RecordRun& first_;
  std::vector<std::string> ignore_;
  std::int64_t start_;
  bool follows_;
  std::optional<Record> third_;
  std::optional<Plan> plan_;
  std::optional<ProgramRun> scenario_;
  Turn scenario_turn_;
};

/// Writes down the turns of a program.
class RecordWriter final : public MirrorRun {
 public:
  RecordWriter(std::filesystem::path folder, std::string scenario, const ProgramRun& program);

  std::optional<Turn> step(const Cue& cue) override;

 private:
  std::filesystem::path folder_;
  std::string scenario_;
  const ProgramRun& program_;
  bool begun_ = false;
};

/// For a program that follows the record, with its options, seed and batches. The record must outlive the plan.
Plan plan_for(const Record& record, Scenario scenario, CheckOptions options);

}  // namespace lockstep::parity
