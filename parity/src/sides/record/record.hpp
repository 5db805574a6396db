#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/safetensors.hpp"
#include "lockstep/parity/program.hpp"
#include "lockstep/parity/report.hpp"
#include "trace/values.hpp"

namespace lockstep::parity {

/// What `run.json` says.
struct RecordHeader {
  std::string producer;
  std::string scenario;
  std::vector<std::pair<std::string, OptionValue>> options;
  /// Whether each step began from another record's state, and applied that record's gradients.
  bool follows = false;
  /// Patterns of names that were left out on purpose.
  std::vector<std::string> ignore;
  /// From the Python recorder: "pytorch", "keras" or "arrays".
  std::string framework;
  /// The ulp of a 16-bit type that the run computed in, and of one that it kept its weights in; else 0.
  double half_ulp = 0;
  double weight_half_ulp = 0;
  /// Only Lockstep's records have these. Two with the same `conditions` must have the same bits.
  std::optional<std::uint64_t> seed;
  std::string conditions;
};

/// One file of a record.
struct RecordStep {
  Values values;
  /// In the order of the file.
  std::vector<Key> keys;
  Metadata metadata;

  Named batch() const;
};

/// A folder that holds a record: its first file is the starting state, and the steps after it have no gap.
class Record {
 public:
  explicit Record(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const RecordHeader& header() const { return header_; }
  /// The step after which the starting state was taken.
  std::int64_t start() const { return start_; }
  std::int64_t last() const { return last_; }
  RecordStep read(std::int64_t step, const Renames& renames = {}) const;

  /// The scenario's options with the record's values.
  Options options_for(const Options& defaults) const;
  SideSummary summary() const;

 private:
  std::filesystem::path folder_;
  RecordHeader header_;
  std::int64_t start_ = 0;
  std::int64_t last_ = 0;
};

/// Makes the folder, and refuses one that already holds a record. What a run of ours left there without finishing
/// its first step is no record, and is removed.
void prepare_record_folder(const std::filesystem::path& folder);
/// `program` tells programs apart that share a scenario's name.
void write_header(const std::filesystem::path& folder, const std::string& scenario, const Setup& setup,
                  std::uint64_t program);
void write_step(const std::filesystem::path& folder, std::int64_t step, const Values& values);

/// The `RecordHeader::conditions` that a record of such a run would have.
std::string conditions_of(const std::string& scenario, const Setup& setup, std::uint64_t program);

/// The precision that a step was computed in.
DType dtype_of(const Values& values);

}  // namespace lockstep::parity
