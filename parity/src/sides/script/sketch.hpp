#pragma once

#include <array>
#include <cmath>

#include "sides/script/channel.hpp"
#include "trace/values.hpp"

namespace lockstep::parity::script {

/// A tensor of a replay, as a few numbers.
struct Sketch {
  Shape shape;
  double sum = 0;
  double squares = 0;
  /// All elements of a small tensor. Otherwise a linear projection, in which distances are about what they were.
  Tensor values;

  double root_mean_square() const { return std::sqrt(squares / std::max(static_cast<double>(shape.count()), 1.0)); }
};

/// A tensor whose rows, along its last axis, can be told apart.
struct Rows {
  /// The sum, the sum of squares and two projections.
  using Row = std::array<double, 4>;

  Sketch whole;
  /// Only of floats.
  std::vector<Row> rows;
  /// Only if they are few.
  std::vector<double> elements;

  std::int64_t width() const { return whole.shape.rank() == 0 ? 1 : whole.shape[whole.shape.rank() - 1]; }
};

/// How far apart two rows of this width are, relative to their size.
double gap_between(const Rows::Row& one, const Rows::Row& other, std::int64_t width);

/// A number of an adapter's, which is a text if it is not finite.
double number_of(const Json& json);
Sketch sketch_of(const Json& json);
Rows rows_of(const Json& json);

}  // namespace lockstep::parity::script
