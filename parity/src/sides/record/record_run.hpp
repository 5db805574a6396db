#pragma once

#include "sides/program/program_run.hpp"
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
  void finish(Which side, Observations& observations) override;

  /// The recorded gradients of an earlier step.
  Values gradients_of(std::int64_t step) const { return only(record_.read(step, renames_).values, Group::grad); }
  bool has_only_gradients() const { return only_gradients_; }
  bool is_strict() const { return strict_; }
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
