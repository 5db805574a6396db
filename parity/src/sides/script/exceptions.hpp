#pragma once

#include <sys/types.h>

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace lockstep::parity::script {

/// The uncaught exceptions of a side's Pythons, which the adapter notes in a file. A pipe can hide their status.
class Exceptions {
 public:
  explicit Exceptions(std::filesystem::path file) : file_(std::move(file)) {}

  /// A process has taken a turn, so the side has got over the exceptions of processes that never did.
  void note_turn(pid_t process);

  /// Whether a process that has trained has raised one, other than `except`.
  bool ended_training(pid_t except) const;
  /// Whether one of those has, or a script of the command itself. A script may well expect its helpers to fail.
  bool ended_script() const;
  /// The one that best says why the side has failed, or nothing.
  std::string most_telling() const;

 private:
  struct Raised {
    pid_t process = 0;
    /// Another watched Python has started it.
    bool is_child = false;
    /// Unlike that of a launcher whose rank has failed.
    bool is_in_users_code = false;
    std::string text;
  };

  std::vector<Raised> read() const;
  std::vector<Raised> open_ones() const;

  std::filesystem::path file_;
  std::set<pid_t> training_;
  std::size_t before_last_turn_ = 0;
};

}  // namespace lockstep::parity::script
