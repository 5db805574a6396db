#include "command_line/console.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <system_error>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"
#include "report/wording.hpp"

namespace lockstep::parity {
namespace {

constexpr std::string_view clear_line = "\r\x1b[K";

/// On the monotonic clock; 0 until Ctrl-C is pressed.
std::atomic<std::int64_t> interrupted_at_ms{0};

extern "C" void note_interrupt(int signal) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  std::int64_t first_ms = 0;
  // One request can arrive twice at once: `timeout` signals both the process and its group.
  if (interrupted_at_ms.compare_exchange_strong(first_ms, now_ms) || now_ms - first_ms < 500) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

std::string_view environment(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && environment("TERM") != "dumb"; }

void flush_output() {
  std::cout.flush();
  std::fflush(stdout);
}

void write_to_error(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
  std::fflush(stderr);
}

std::string progress_line(std::int64_t done, std::int64_t total, double seconds_per_step) {
  constexpr std::int64_t width = 30;
  const auto filled =
      static_cast<std::size_t>(std::clamp<std::int64_t>(width * done / std::max(total, done), 0, width));
  std::string line =
      detail::text('[', std::string(filled, '#'), std::string(width - filled, '.'), "] ", done, '/', total);
  const auto left = std::llround(seconds_per_step * static_cast<double>(total - done));
  if (left <= 0) return line;
  return detail::text(line, ", ", left < 120 ? left : left / 60, left < 120 ? " s left" : " min left");
}

}  // namespace

void print(std::string_view text) {
  std::cout.flush();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("standard output: " + std::generic_category().message(errno));
  }
}

void print_error(std::string_view program, std::string_view message) {
  write_to_error(visible(detail::text(program, ": ", message)) + '\n');
}

void print_status(const std::string& line) {
  write_to_error(detail::text(is_terminal(STDERR_FILENO) ? clear_line : "", line, '\n'));
}

bool colour_wanted() { return is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty(); }

ReservedOutput::ReservedOutput() : original_(dup(STDOUT_FILENO)) {
  flush_output();
  if (original_ >= 0) dup2(STDERR_FILENO, STDOUT_FILENO);
}

ReservedOutput::~ReservedOutput() {
  flush_output();
  if (original_ < 0) return;
  dup2(original_, STDOUT_FILENO);
  close(original_);
}

RunMonitor::RunMonitor() : on_terminal_(is_terminal(STDERR_FILENO)) {
  interrupted_at_ms = 0;
  struct sigaction action{};
  action.sa_handler = note_interrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &previous_);
}

RunMonitor::~RunMonitor() {
  sigaction(SIGINT, &previous_, nullptr);
  if (drawn_) write_to_error(clear_line);
}

bool RunMonitor::advance(std::int64_t done, std::int64_t total) {
  if (on_terminal_ && done > 0) {
    const Clock::time_point now = Clock::now();
    if (!drawn_) first_step_at_ = now;
    if (!drawn_ || now - drawn_at_ > std::chrono::milliseconds(100)) {
      const double seconds = std::chrono::duration<double>(now - first_step_at_).count();
      const double per_step = seconds / static_cast<double>(std::max<std::int64_t>(done - 1, 1));
      write_to_error(detail::text(clear_line, progress_line(done, total, per_step)));
      drawn_ = true;
      drawn_at_ = now;
    }
  }
  return interrupted_at_ms == 0;
}

}  // namespace lockstep::parity
