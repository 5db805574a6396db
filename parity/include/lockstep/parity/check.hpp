#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/kernels.hpp"
#include "lockstep/parity/report.hpp"
#include "lockstep/parity/scenario.hpp"

namespace lockstep::parity {

struct Side {
  Mode mode = Mode::eager;
  DType dtype = DType::f32;
  Kernels kernels = Kernels::lockstep;
  MatmulPrecision matmul_precision = MatmulPrecision::f32;
};

/// Called after each step. Returning false ends the run, with the report so far.
using Progress = std::function<bool(std::int64_t done, std::int64_t total)>;

struct CheckOptions {
  /// By default the scenario's number, or all of a record's.
  std::optional<std::int64_t> steps;
  std::uint64_t seed = 0;
  /// The scenario's options to change, as names and texts.
  std::vector<std::pair<std::string, std::string>> set;
  /// See `DataRequest::path`.
  std::string data;
  Side left{.mode = Mode::eager};
  Side right{.mode = Mode::graph};
  /// A record to take as the right side. It supplies the options, the first state, the batches and the steps.
  std::filesystem::path record;
  /// A checkpoint that both sides start from.
  std::filesystem::path checkpoint;
  /// Groups, such as "grad", for which it is an error if they could not be compared.
  std::vector<std::string> require;
  Progress progress;
  /// In a data-parallel job: the right side is the left's program, mode and dtype, in one process on the whole batch.
  bool against_single = false;
  /// Names to leave out, such as "*/moving_variance"; `*` stands for any text.
  std::vector<std::string> ignore;
  /// Paths of layers, variables or losses, each with the path to compare it under. They apply to both sides.
  std::vector<std::pair<std::string, std::string>> rename;
};

/// Runs two sides in lockstep. Bad input, or nothing to compare, is an `Error`. In a data-parallel job all ranks call
/// it, and their programs get shards of the batches; rank 0 gets the report, the others only its verdict.
Report check(const Scenario& scenario, const CheckOptions& options = {});

using Batches = std::function<Named(std::int64_t step)>;

/// One program in both modes, unless `options` names other sides.
Report check(const ProgramFactory& program, const Batches& batches, const CheckOptions& options = {});
/// Two programs against each other.
Report check(const ProgramFactory& left, const ProgramFactory& right, const Batches& batches,
             const CheckOptions& options = {});

/// Runs the left side alone and writes a record into a folder that holds none yet. Returns the steps written.
/// In a data-parallel job all ranks call it, and rank 0 writes.
std::int64_t record(const Scenario& scenario, const std::filesystem::path& folder, const CheckOptions& options = {});

struct CompareOptions {
  /// A record of the same steps in f64, which shows how large rounding is.
  std::filesystem::path noise;
  /// Names to leave out; `*` stands for any text.
  std::vector<std::string> ignore;
  std::vector<std::string> require;
  /// If the records name one of these, it is run in f64 to measure the noise and to try conventions.
  std::vector<Scenario> scenarios;
  Progress progress;
  /// Makes it a divergence if a following run had other batches or first weights than those that it was given.
  bool strict = false;
};

/// Compares two records, from any framework.
Report compare(const std::filesystem::path& left, const std::filesystem::path& right,
               const CompareOptions& options = {});

}  // namespace lockstep::parity
