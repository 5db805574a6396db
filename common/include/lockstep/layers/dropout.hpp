#pragma once

#include "lockstep/layer.hpp"
#include "lockstep/random.hpp"

namespace lockstep {

struct DropoutOptions {
  /// The share of values that become zero. The others are divided by 1 - rate.
  double rate = 0.5;
};

/// Draws a new mask at every call in `Phase::train` and `Phase::batch_stats`.
class Dropout : public Layer<Dropout>, detail::BuiltIn {
 public:
  using Options = DropoutOptions;
  explicit Dropout(Options options);

  Tensor forward(const Tensor& x, Phase phase);

 private:
  /// It drops its weights inside one op, from this stream.
  friend class MultiHeadAttention;
  Options options_;
  Random& mask_;
};

}  // namespace lockstep
