#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "lockstep/kernels.hpp"
#include "lockstep/phase.hpp"
#include "lockstep/step_options.hpp"

// What the sample programs' `main` functions share.
namespace lockstep::samples {

/// A flag of the command line. What its target holds beforehand is the default.
struct Flag {
  std::string name;
  std::variant<bool*, std::int64_t*, double*, std::string*, Mode*, Phase*, MatmulPrecision*> target;
  std::string help;
  /// The least value of a number.
  std::int64_t minimum = 1;
};

/// The settings of every program. Each has a flag of its name.
struct CommonSettings {
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  std::int64_t seed = 0;
  Mode mode = Mode::graph;
  std::string data;
  /// For the help: what a batch is made of, and what `data` names.
  std::string example = "image";
  std::string data_help = "a file or folder of images, or 'synthetic'; else Fashion-MNIST";
};

/// Reads the flags of `common`, `--threads`, `--matmul-precision` and `flags`, then runs `body`. Returns the exit
/// status: 0, or 2 after one line on standard error.
int run_program(int argc, const char* const* argv, const std::string& description, CommonSettings& common,
                const std::vector<Flag>& flags, const std::function<void()>& body);

/// From now on the first Ctrl-C or SIGTERM only makes `stop_requested` true. A second one ends the process.
void catch_stop_requests();
bool stop_requested();

/// Refuses a file that has no folder to go into, before any time is spent on its content.
void check_output_path(const std::string& path);

}  // namespace lockstep::samples
