#pragma once

#include "free_batch.hpp"
#include "trace/graph.hpp"

namespace lockstep::detail {

/// One op of the step, as each trace has it.
struct TracedOp {
  std::vector<const Node*> nodes;
  Names inputs;
  GraphWriter& writer;
  FreeBatch& batch;
};

/// Writes ONNX nodes that compute the op, and returns the names of its outputs. Throws the bare cause.
Names translate(const TracedOp& op);

}  // namespace lockstep::detail
