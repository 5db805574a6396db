#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/detail/wrapping.hpp"
#include "lockstep/layer.hpp"

namespace lockstep {

template <class Inner>
struct SpectralNormOptions {
  typename Inner::Options layer = {};
  /// Steps of the power iteration in each call.
  std::int64_t iterations = 1;
  /// The least length that a vector is divided by.
  double epsilon = 1e-12;
};

namespace detail {

std::vector<ExpectedWeight> singular_vectors_of(const Module& layer);

class PowerIteration {
 public:
  PowerIteration(Module& owner, std::int64_t iterations, double epsilon);

  /// The kernel divided by the estimate of its largest singular value.
  Tensor normalized(const Variable& kernel, Phase phase);

 private:
  Module& owner_;
  std::int64_t iterations_;
  double epsilon_;
  Variable u_;
  Variable v_;
};

}  // namespace detail

/// Runs its child "layer", a `Dense`, `Conv1D` or `Conv2D`, with the kernel divided by its largest singular value, as
/// PyTorch's `parametrizations.spectral_norm` does. The singular vectors are the statistics "u" (per output) and "v".
/// `Phase::train` improves and stores them, `Phase::batch_stats` only improves them, and `Phase::eval` does neither.
template <class Inner>
class SpectralNorm : public Layer<SpectralNorm<Inner>>, detail::BuiltIn {
 public:
  using Options = SpectralNormOptions<Inner>;
  explicit SpectralNorm(Options options)
      : layer(detail::add_inner<Inner>(*this, "layer", std::move(options.layer))),
        iteration_(*this, options.iterations, options.epsilon) {}

  Tensor forward(const Tensor& x, Phase phase) {
    return layer(x, detail::KernelMap([&](const Variable& kernel) { return iteration_.normalized(kernel, phase); }));
  }
  std::vector<ExpectedWeight> expected_weights() const override { return detail::singular_vectors_of(layer); }

  Inner& layer;

 private:
  detail::PowerIteration iteration_;
};

}  // namespace lockstep
