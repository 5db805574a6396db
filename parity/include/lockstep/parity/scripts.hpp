#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/parity/check.hpp"

namespace lockstep::parity {

struct ScriptOptions {
  /// How often each optimizer is to update. One may make ten times as many updates while it waits for another. Without
  /// it, five steps are judged and more are watched.
  std::optional<std::int64_t> steps;
  /// How many steps each side first takes unjudged.
  std::int64_t skip_left = 0;
  std::int64_t skip_right = 0;
  /// How long a script may take for one step.
  double timeout_seconds = 600;
  /// What the seeds are made from for scripts that set none. By default that is 0, but one command on both sides
  /// gets no seed, so that it shows whether it repeats itself.
  std::optional<std::uint64_t> seed;
  /// Runs a side that is a file.
  std::string python = "python3";
  /// Names to leave out, and lines whose gradient is meant not to be the derivative; `*` stands for any text.
  std::vector<std::string> ignore;
  std::vector<std::string> require;
  /// Also called while a step is waited for.
  Progress progress;
  /// Below these paths both sides really write; a missing one is made as a folder. Other writes are private to a side.
  std::vector<std::filesystem::path> writable;
  /// Unless empty, each side's files are left in its `left` and `right`, which must hold nothing yet.
  std::filesystem::path keep;
  /// Where each side runs, and the git revision whose tracked files it sees. Empty for the folder as it is.
  std::filesystem::path left_folder;
  std::filesystem::path right_folder;
  std::string left_revision;
  std::string right_revision;
  /// The most reruns to spend on finding the edits that make the sides diverge.
  std::int64_t reruns = 20;
  /// Gets a line with what large models need, one with the verdict before the first rerun, and one for each further
  /// run.
  std::function<void(const std::string&)> status;
  /// How many steps to watch after the judged ones, with no limit of time. By default that is none with `steps`, and
  /// otherwise 200 or as many as take 60 seconds.
  std::optional<std::int64_t> watch;

  /// The device that the replays in f64 run on, as PyTorch names it.
  std::string replay_on = "cpu";

  static constexpr std::int64_t watch_all = std::numeric_limits<std::int64_t>::max();
};

/// Checks two unedited Python scripts, each a file, a command for the shell or a capture's folder, against each other.
/// If `right` is empty, both sides run `left` where a folder or revision is given. Otherwise it is then checked against
/// itself without compilation, and its gradients against finite differences. A script that crashes, hangs or takes no
/// step is an `Error`.
Report check_scripts(const std::string& left, const std::string& right = {}, const ScriptOptions& options = {});

struct CaptureSummary {
  std::string folder;
  std::int64_t steps = 0;
  std::int64_t watched_steps = 0;
  /// Whether the script had more to do.
  bool cut_short = false;
  /// The ranks that ran on this machine, and on all.
  std::int64_t ranks = 1;
  std::int64_t job_ranks = 1;
};

/// Saves the steps of one script in a folder, which `check_scripts` then takes in its place. Of the options that are
/// for one side, the left's count. Whatever goes wrong is an `Error`, and leaves nothing behind.
CaptureSummary capture_script(const std::string& side, const std::filesystem::path& folder,
                              const ScriptOptions& options = {});

}  // namespace lockstep::parity
