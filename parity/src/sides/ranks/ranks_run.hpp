#pragma once

#include "sides/program/program_run.hpp"
#include "sides/ranks/job.hpp"

namespace lockstep::parity {

/// A program on the shards of a data-parallel job. All ranks take its turns together, and rank 0's verdict counts.
/// Nothing that talks to other ranks is ever replayed: its trace is that of the same program in one process.
class RanksRun final : public ProgramRun {
 public:
  /// What it is held against.
  enum class Other { ranks, record, itself_in_one_process };

  /// `twin` is the leading side, if the two must have the same bits on every rank.
  RanksRun(const ProgramFactory& factory, const Plan& plan, const ProgramOptions& options, Other other,
           const RanksRun* twin = nullptr);

  std::optional<Turn> step(const Cue& cue) override;
  SideSummary summary() const override;
  void inspect(const Turn& turn, Comparison& comparison, Diagnosis& diagnosis) override;
  void explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) override;
  /// No rank could go on from a replay that only rank 0 makes.
  Values free_results(const Turn& turn, const Comparison& /*comparison*/) override { return turn.after; }
  std::uint64_t fingerprint(const Turn& turn) const override;

 private:
  void train(Turn& turn, bool lean) override;
  /// The turn in one process on the whole batch.
  const Turn& alone(const Turn& turn);
  bool agrees_when_synchronised(const Turn& turn, Tolerance& tolerance) const;

  ProgramFactory factory_;
  Side side_;
  Other other_;
  const RanksRun* twin_;
  /// Of the latest turn: this rank's own losses, and what it and the others disagree on.
  Values own_results_;
  std::vector<std::pair<Key, Remark>> disagreements_;
  bool drift_noted_ = false;
  /// Made when a trace is first needed.
  std::optional<ProgramRun> single_;
  Turn single_turn_;
  std::int64_t first_step_ = 0;
};

}  // namespace lockstep::parity
