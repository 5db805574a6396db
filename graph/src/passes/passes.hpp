#pragma once

#include "trace/graph.hpp"

// Passes only remove work or move data. None changes a bit of any result.
namespace lockstep::detail {

/// A view's users take the value behind it.
Graph remove_views(Graph graph);
/// Of pure nodes that compute the same, the first serves all.
Graph merge_common_values(Graph graph);
/// Keeps what the results, the variables and the nodes with effects need.
Graph drop_unused(Graph graph);
using Pass = Graph (*)(Graph graph);
/// As `drop_unused`, also for the state, outputs and inputs of loops. It settles what each body saves for later loops,
/// and then gives the body to `pass`, which must call this in turn. It is run once on a graph.
Graph trim_loops(Graph graph, Pass pass);
/// Computes now the small values that depend on no input.
Graph fold_constants(Graph graph);
/// Moves leaky ReLUs, their gradients and additions into the kernels beside them.
Graph join_epilogues(Graph graph);
/// Moves a clip between two numbers into the batch norm before it, and into that norm's gradient.
Graph join_clips(Graph graph);
/// Runs connected elementwise ops of one shape as one pass over memory.
Graph fuse_elementwise(Graph graph);

inline Graph optimise(Graph graph) {
  graph = remove_views(std::move(graph));
  graph = merge_common_values(std::move(graph));
  graph = trim_loops(std::move(graph), optimise);
  graph = fold_constants(std::move(graph));
  graph = join_epilogues(std::move(graph));
  graph = join_clips(drop_unused(std::move(graph)));
  return fuse_elementwise(std::move(graph));
}

}  // namespace lockstep::detail
