#pragma once

#include "lockstep/module.hpp"

namespace lockstep {

namespace detail {
struct DrawSource;
}  // namespace detail

/// A stream of random numbers, keyed by the model's seed and this module's path. Every call draws new values, the same
/// in both modes and, but for widening, in both dtypes. C++ leaves the order of operands open, so give each draw its
/// own statement.
class Random : public Module {
 public:
  Random();

  /// On [0, 1).
  Tensor uniform(const Shape& shape, Line line = {});
  Tensor normal(const Shape& shape, Line line = {});

 private:
  friend struct detail::DrawSource;

  std::uint64_t key_;
  Variable draws_;
};

}  // namespace lockstep
