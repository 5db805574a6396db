#pragma once

#include "fit.hpp"

namespace lockstep::detail {

/// One op of the step, as each trace has it.
struct TracedOp {
  std::vector<const Node*> nodes;
  Names inputs;
  GraphWriter& writer;
  const Varying& varying;
  /// Writes a list of i64.
  std::function<std::string(const std::vector<Formula>&)> integers;
};

/// Writes ONNX nodes that compute the op, and returns the names of its outputs. Throws the bare cause.
Names translate(const TracedOp& op);

}  // namespace lockstep::detail
