#pragma once

#include "lockstep/module.hpp"

namespace lockstep {

namespace detail {
struct DrawSource;
}  // namespace detail

struct SamplingOptions {
  /// Divides the logits. At 0 the largest wins.
  double temperature = 1;
  /// Only this many of the likeliest classes can be drawn.
  std::optional<std::int64_t> top_k = std::nullopt;
  /// Of those, only the fewest likeliest whose probabilities add up to this much.
  double top_p = 1;
};

/// A stream of random numbers, keyed by the model's seed and this module's path. Every call draws new values, the same
/// in both modes and, but for widening, in both dtypes. C++ leaves the order of operands open, so give each draw its
/// own statement.
class Random : public Module {
 public:
  Random();

  /// On [0, 1).
  Tensor uniform(const Shape& shape, Line line = {});
  Tensor normal(const Shape& shape, Line line = {});
  /// An i64 class for each row of logits along the last axis. A class at minus infinity is never drawn.
  Tensor categorical(const Tensor& logits, const SamplingOptions& options = {}, Line line = {});

 private:
  friend struct detail::DrawSource;

  std::uint64_t key_;
  Variable draws_;
};

}  // namespace lockstep
