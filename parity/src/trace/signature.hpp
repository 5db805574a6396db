#pragma once

#include <cstdint>
#include <vector>

#include "trace/turn.hpp"

namespace lockstep::parity {

/// Hashes by which a node can be known again in another program. None depends on the dtype or on a value of the state.
struct Signature {
  /// Its kind, and its op's or variable's name.
  std::uint64_t role = 0;
  /// The role and the layer.
  std::uint64_t label = 0;
  /// The label, its attributes, and the numbers among its inputs.
  std::uint64_t local = 0;
  /// All that it is computed from: with attributes and numbers, and without.
  std::uint64_t exact = 0;
  std::uint64_t loose = 0;
  /// Its line and those of the calls around it.
  std::uint64_t place = 0;
  /// The set of weights and of the batch's tensors that it depends on; 0 for none.
  std::uint64_t sources = 0;
  /// The set of losses that depend on it, other than through a variable; 0 for none.
  std::uint64_t losses = 0;
};

std::vector<Signature> signatures(const Trace& trace);

/// Equal for traces with the same ops on the same variables, whatever their constants.
std::uint64_t fingerprint(const Trace& trace);

std::uint64_t mix(std::uint64_t hash, std::uint64_t value);
std::uint64_t hash_of_value(const AttributeValue& value);

}  // namespace lockstep::parity
