#pragma once

#include "diagnosis/script/output_pair.hpp"

// However two programs batch, cache or write a model, both give each weight the same rows to work on. So the operands
// of a weight are landmarks, and a fault lies between the last that agree and the first that do not.
namespace lockstep::parity::script {

struct Landmarks {
  /// The side whose rows the other has too, beside padding or a prefix.
  Which small = Which::left;
  /// Rows are the same within this gap.
  double within = 0;
  /// The first that differ, or else the outputs.
  Both<int> ends{};
  /// Empty for outputs. Otherwise the rows of the small side's end, and those of the other's that are not accounted
  /// for.
  Both<std::vector<Rows::Row>> rows;
  /// The places of the latter.
  std::vector<std::int64_t> places;
  /// Whether some rows agree, and those that differ may lead to no output.
  bool may_be_padding = false;
  /// Whether the small side's end has a row that only an earlier call should have.
  bool is_stale = false;
  /// The nodes that lead to the ends and to no landmark that agrees, in order.
  Both<std::vector<int>> between;
};

Landmarks find_landmarks(const OutputPair& pair);

}  // namespace lockstep::parity::script
