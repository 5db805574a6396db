#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/bench.hpp"
#include "lockstep/parity/scenario.hpp"
#include "lockstep/parity/scripts.hpp"
#include "ops/op_table.hpp"

// The results of the commands that give no `Report`, as text and as JSON.
namespace lockstep::parity {

struct Recording {
  std::string scenario;
  std::string folder;
  Side side;
  std::int64_t steps = 0;
  bool interrupted = false;
};

struct OpReport {
  std::vector<OpResult> rows;
  std::vector<std::string> ops_without_row;
  bool interrupted = false;

  std::int64_t failures() const;
  bool passed() const { return failures() == 0 && ops_without_row.empty(); }
};

std::string to_text(const std::vector<Scenario>& scenarios, bool colour);
std::string to_text(const Recording& recording, bool colour);
std::string to_text(const CaptureSummary& capture, bool colour);
std::string to_text(const Benchmark& benchmark, bool colour);
std::string to_text(const OpReport& report, bool colour);

std::string to_json(const std::vector<Scenario>& scenarios);
std::string to_json(const Recording& recording);
std::string to_json(const CaptureSummary& capture);
std::string to_json(const Benchmark& benchmark);
std::string to_json(const OpReport& report);

}  // namespace lockstep::parity
