#pragma once

#include "graph_writer.hpp"
#include "trace/graph.hpp"

namespace lockstep::detail {

/// A step at one batch size. The graph's inputs are its arguments, and then what it has `captured`.
struct Traced {
  Graph graph;
  Tensors captured;
  Names output_names;
};

}  // namespace lockstep::detail
