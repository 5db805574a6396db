#pragma once

#include "lockstep/ops/normalization.hpp"
#include "lockstep/tensor.hpp"
#include "lockstep/variable.hpp"

// The ops behind state updates. Their settings are attributes, which the checker names and tries other values for.
namespace lockstep::detail {

/// `x` with its denormal values made zero. State that decays would get stuck at one, which slows every later step.
Tensor flush_denormals(const Tensor& x);

struct Moments {
  Tensor mean;
  Tensor variance;
};

/// momentum * moving + (1 - momentum) * batch, for a batch of `count` values (a scalar of the same dtype) whose
/// variance is given biased. A batch of one value has no corrected variance, and counts as 0.
/// Op "update_moments", with the attributes "momentum" and "stored_variance".
Moments update_moments(const Moments& moving, const Moments& batch, const Tensor& count, double momentum,
                       StoredVariance stored);

struct AdamState {
  Tensor weight;
  Tensor m;
  Tensor v;
  /// An i64 scalar: how many updates this weight has had.
  Tensor step;
};

/// With t = step + 1, c1 = 1 - beta1^t and c2 = 1 - beta2^t, all worked out in double:
///   m = beta1 m + (1 - beta1) g,  v = beta2 v + (1 - beta2) g g
///   weight = weight (1 - rate weight_decay) - rate / c1 * m / (sqrt(v / c2) + epsilon')
/// where epsilon' is epsilon, or epsilon / sqrt(c2) with `epsilon_before_correction`.
struct AdamSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool epsilon_before_correction = false;
};

/// `rate` is a scalar of the weight's dtype. Op "adam", with the settings' names as attributes.
AdamState adam_update(const AdamState& state, const Tensor& gradient, const Tensor& rate, const AdamSettings& settings);
/// The same on variables, which come in the order of `AdamState`.
void apply_adam(Variables state, const Tensor& gradient, const Tensor& rate, const AdamSettings& settings);

}  // namespace lockstep::detail
