#pragma once

#include <cstdint>
#include <optional>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/parity/check.hpp"
#include "trace/observations.hpp"

namespace lockstep::parity {

/// A scenario with the caller's options applied: its setup, its data, and the steps to run.
class Plan {
 public:
  Plan(const Scenario& scenario, const CheckOptions& options);

  Setup setup_for(const Side& side) const {
    return {side.mode, side.dtype, seed_, options_, side.kernels, side.matmul_precision};
  }
  /// Loads the checkpoint, if there is one.
  void prepare(Model& model) const;
  /// It is an error if a name of the checkpoint has met no variable, which is certain after the `last` step.
  void require_loaded(const Model& model, bool last) const;
  /// After the first step. A variable that the checkpoint lacks is no error, since that step may be the first to use
  /// it.
  void note_lacking(const Model& model, std::vector<Note>& notes) const;
  /// Throws a list of all that does not fit, if the checkpoint has other shapes than a model that has taken a step
  /// without it.
  void refuse_other_shapes(Model& spare) const;

  std::int64_t first_step() const { return (checkpoint_ ? checkpoint_->step : 0) + 1; }
  const std::string& scenario() const { return scenario_; }
  const Options& options() const { return options_; }
  const Renames& renames() const { return renames_; }
  std::int64_t steps() const { return steps_; }
  Named batch(std::int64_t step) const { return data_.batch(step); }
  /// Fills in the fields that say what was run.
  void describe(Report& report) const;

 private:
  std::string scenario_;
  Options options_;
  std::filesystem::path checkpoint_path_;
  std::optional<Checkpoint> checkpoint_;
  std::uint64_t seed_;
  std::int64_t steps_;
  Renames renames_;
  Data data_;
};

}  // namespace lockstep::parity
