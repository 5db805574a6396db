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
  /// No rank could go on from a replay that only rank 0 makes.
  Values free_results(const Turn& turn, bool /*is_identical*/) override { return turn.after; }
  std::uint64_t fingerprint(const Turn& turn) const override;

  Other other() const { return other_; }
  /// Of the latest turn: each tensor on which some rank disagrees, with that rank.
  struct Disagreement {
    Key key;
    int rank;
    /// Whether the rank differs from rank 0, rather than from its twin.
    bool is_drift;
  };
  const std::vector<Disagreement>& disagreements() const { return disagreements_; }
  /// The turn in one process on the whole batch.
  const Turn& alone(const Turn& turn);
  /// The results of the turn with batch norms that see the whole batch, given these gradients. All ranks must call it.
  Values synchronised(const Turn& turn, const Values& gradients) const;

 private:
  void train(Turn& turn, bool lean) override;

  ProgramFactory factory_;
  Side side_;
  Other other_;
  const RanksRun* twin_;
  /// Of the latest turn: this rank's own losses, and what it and the others disagree on.
  Values own_results_;
  std::vector<Disagreement> disagreements_;
  /// Made when a trace is first needed.
  std::optional<ProgramRun> single_;
  Turn single_turn_;
  std::int64_t first_step_ = 0;
};

}  // namespace lockstep::parity
