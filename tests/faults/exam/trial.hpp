#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "faults/programs/models.hpp"
#include "lockstep/parity/check.hpp"

namespace lockstep::faults {

/// Two versions of one specimen.
struct Trial {
  /// Of the weights and the data.
  std::uint64_t seed = 0;
  const Specimen* specimen = nullptr;
  std::int64_t steps = 0;
  /// Left, then right. An edit of a captured value is in both versions.
  std::array<parity::Side, 2> sides;
  std::array<Version, 2> versions;
};

/// A trial with faults, and what plain runs show of them.
struct FaultTrial {
  Trial trial;
  /// The first step at which the sides differ.
  std::int64_t first_step = 0;
  /// The faults that have an effect by that step, each with the others absent, and the sizes of these effects.
  Edits effective;
  std::vector<double> effects;
  /// How many earlier draws were put aside, since a fault's first effect was nil or too faint to tell from rounding.
  int put_aside = 0;
};

/// Every change that the specimen offers, at each of its places.
const Edits& catalogue(const Specimen& specimen);
/// The trial's faults, each once.
Edits faults_of(const Trial& trial);

/// One to three faults, often beside changes of form. Successive seeds take the kinds and specimens in turn.
FaultTrial draw_faults(std::uint64_t seed, Specimens models);
/// Twenty steps of two programs that differ only in form, mode or dtype.
Trial draw_correct_pair(std::uint64_t seed, Specimens models);

/// The checker gets nothing but the programs, the batches and the sides.
parity::Report run_checker(const Trial& trial);

std::string to_string(const Edit& edit);
/// One line for the trial, and one for each edit.
std::string to_string(const Trial& trial);

}  // namespace lockstep::faults
