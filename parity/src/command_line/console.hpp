#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <string>
#include <string_view>

// All that the command line prints goes through this file.
namespace lockstep::parity {

/// To standard output. A failed write is an `Error`.
void print(std::string_view text);
/// One line on standard error, whatever the message holds.
void print_error(std::string_view program, std::string_view message);
/// A line on standard error, in place of any progress bar.
void print_status(const std::string& line);
/// Whether standard output is a terminal that shows colours, and NO_COLOR does not forbid them.
bool colour_wanted();

/// While it lives, whatever a scenario prints goes to standard error.
class ReservedOutput {
 public:
  ReservedOutput();
  ReservedOutput(const ReservedOutput&) = delete;
  ReservedOutput& operator=(const ReservedOutput&) = delete;
  ~ReservedOutput();

 private:
  int original_;
};

/// Shows a run's progress if standard error is a terminal, and turns Ctrl-C into a request to stop after the step. A
/// later Ctrl-C ends the process.
class RunMonitor {
 public:
  RunMonitor();
  RunMonitor(const RunMonitor&) = delete;
  RunMonitor& operator=(const RunMonitor&) = delete;
  ~RunMonitor();

  /// Returns whether to go on.
  bool advance(std::int64_t done, std::int64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  struct sigaction previous_{};
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point first_step_at_;
  Clock::time_point drawn_at_;
};

}  // namespace lockstep::parity
