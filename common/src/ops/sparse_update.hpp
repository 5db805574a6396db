#pragma once

#include <optional>

#include "lockstep/detail/op.hpp"

// For the graph pass that lets an update read a table's gradient from the rows that were gathered.
namespace lockstep::detail {

/// Whether the op is (values, indices) -> the gradient of a table whose rows those are.
bool scatters_rows(const Op& op);

/// If the op is an update that can do so, its form that takes those values in place of its gradient, which is this
/// input, and the indices last.
std::optional<Op> with_sparse_gradient(const Op& op);
inline constexpr std::size_t gradient_input = 4;

}  // namespace lockstep::detail
