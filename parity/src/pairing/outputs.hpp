#pragma once

#include "pairing/results.hpp"

// One side may batch, pad or cache where the other does not, so outputs are paired row by row, and by their values. A
// row that only one side has is padding or a repeated prefix. Where both have rows left over, those are held against
// each other.
namespace lockstep::parity::script {

struct PairedOutputs {
  /// By the step at which the later side gives them.
  std::map<std::int64_t, std::vector<Result>> results;
  /// If rows that were only watched may differ: the step up to which each side must be traced to judge the first of
  /// them, and to judge all.
  std::optional<Both<std::int64_t>> first_doubt;
  Both<std::int64_t> last_doubt{};
  /// The lines of exported floats for which the other side has nothing.
  Both<std::set<Source>> uncompared;
  /// The left's step at which the real runs first picked other classes or tokens from the same scores.
  std::optional<std::int64_t> tie;
  /// A side that has ended without outputs that the other goes on to give, and the other's step there.
  std::optional<std::pair<Which, std::int64_t>> ended;
};

/// For two scripts that do not train. It adds the values that stand for sets of rows to their steps.
PairedOutputs pair_outputs(const Both<Script*>& scripts);

}  // namespace lockstep::parity::script
