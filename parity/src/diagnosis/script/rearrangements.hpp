#pragma once

#include <functional>

#include "sides/script/step.hpp"

// Slips in where elements go, told without the meaning of any framework's ops.
namespace lockstep::parity::script {

/// Of one node.
using Mutation = std::function<void(Trace&, int node)>;
using Mutations = std::vector<Mutation>;

/// Has the node give what this op of the checker's makes of its result.
void follow_with(Trace& trace, int node, std::string_view name, std::vector<Attribute> attributes);
/// Has the node fail if a change gives it another number of elements.
void keep_shape(Trace& trace, int node);

// The trace must outlive these.
/// For a view that takes a part of its input: those that take another.
Mutations other_parts(const Trace& trace, int node);
/// For a view or a repetition: those that give the elements in another order, as after a forgotten transposition.
Mutations other_orders(const Trace& trace, int node);

}  // namespace lockstep::parity::script
