#pragma once

#include "lockstep/io/safetensors.hpp"
#include "trace/key.hpp"

// What the Python recorder notes in a step's file.
namespace lockstep::parity {

/// The layers' outputs, in the order of their calls. Notes in another form give none.
std::vector<Key> read_output_order(const Metadata& metadata);

struct Replacement {
  /// The largest difference over the largest value.
  double relative = 0;
  /// Whether the run's own were the same examples or draws, but scaled or shifted.
  bool is_altered = false;
};
/// The tensors of its own that a following run was given the other record's for.
std::map<Key, Replacement> read_replacements(const Metadata& metadata);

}  // namespace lockstep::parity
