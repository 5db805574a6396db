#pragma once

#include "sides/record/record_run.hpp"

namespace lockstep::parity {

/// The second of two records. It can tell whether their states have parted, and how large rounding is: from a third
/// record in f64, or from the scenario that they name, which follows the first and has no say in their values.
class SecondRecordRun final : public RecordRun {
 public:
  /// It is an error if the two do not start from one state.
  SecondRecordRun(const Record& record, const RecordRun& first, std::int64_t start, std::int64_t last,
                  const CompareOptions& options);

  std::optional<Turn> step(const Cue& cue) override;

  const RecordRun& first() const { return first_; }
  /// The scenario's turn from the first record's state. Null if there is no scenario that fits.
  const Turn* scenario_turn() const { return scenario_ ? &scenario_turn_ : nullptr; }

 private:
  /// The first tensor whose values differ by more than a few ulps. Other names and shapes are a matter for the verdict.
  std::optional<Key> state_apart(const Values& other, const Values& own) const;
  bool follow_with_scenario(const Turn& led);

  const RecordRun& first_;
  std::vector<std::string> ignore_;
  std::int64_t start_;
  bool follows_;
  std::optional<Record> third_;
  std::optional<Plan> plan_;
  std::optional<ProgramRun> scenario_;
  Turn scenario_turn_;
};

}  // namespace lockstep::parity
