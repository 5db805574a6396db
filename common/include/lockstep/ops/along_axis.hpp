#pragma once

#include <cstdint>

#include "lockstep/tensor.hpp"

// Ops on each line of values along one axis. Indices are i64, and one outside the axis is an error.
namespace lockstep {

/// Running sums. Floats are added in f64, so long lines lose nothing.
Tensor cumsum(const Tensor& x, int axis, Line line = {});

enum class SortOrder { ascending, descending };

struct SortResult {
  Tensor values;
  /// Where in the axis each value came from.
  Tensor indices;
};

/// Equal values keep their order. NaN counts as the largest.
SortResult sort(const Tensor& x, int axis = -1, SortOrder order = SortOrder::ascending, Line line = {});
/// The first `count` of a descending `sort`.
SortResult top_k(const Tensor& x, std::int64_t count, int axis = -1, Line line = {});

/// result[.., i, ..] = x[.., indices[.., i, ..], ..]. Outside the axis the two broadcast.
Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis, Line line = {});
/// `x` with x[.., indices[.., i, ..], ..] = values[.., i, ..]. Of equal indices the last wins. `indices` and `values`
/// broadcast to each other and, outside the axis, to `x`.
Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& values, int axis, Line line = {});
/// The same, but adds the values.
Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& values, int axis, Line line = {});

}  // namespace lockstep
