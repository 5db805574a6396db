#include "lockstep/layers/normalization.hpp"

#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/detail/updates.hpp"
#include "lockstep/ops.hpp"
#include "ops/normalization.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace {

struct Affine {
  Tensor gamma;
  Tensor beta;
};

/// Makes the variables that the options ask for and reads them, with constants in place of the others.
template <class Options>
Affine read_affine(Module& layer, const Options& options, std::int64_t channels, Variable& gamma, Variable& beta) {
  if (options.scale && !gamma.defined()) gamma = layer.parameter("gamma", {channels}, options.gamma_initializer);
  if (options.center && !beta.defined()) beta = layer.parameter("beta", {channels}, options.beta_initializer);
  return {options.scale ? gamma.value() : ones({channels}), options.center ? beta.value() : zeros({channels})};
}

}  // namespace

BatchNorm::BatchNorm(Options options) : options_(std::move(options)) {
  const detail::OptionCheck check("batch_norm", *this);
  check.from_zero_to_one("momentum", options_.momentum);
  check.not_negative("epsilon", options_.epsilon);
}

Tensor BatchNorm::forward(const Tensor& x, Phase phase) {
  detail::require_least_rank("batch_norm", x, 2, "[batch, ..., channels]");
  detail::require_dtype("batch_norm", x, *this);
  const Affine affine = read_affine(*this, options_, x.dim(-1), gamma_, beta_);
  if (!moving_variance_.defined()) {
    moving_mean_ = statistic("moving_mean", {x.dim(-1)}, initializers::zeros());
    moving_variance_ = statistic("moving_variance", {x.dim(-1)}, initializers::ones());
  }

  if (phase == Phase::eval) {
    const detail::Moments moving{moving_mean_.value(), moving_variance_.value()};
    return normalize(x, affine.gamma, affine.beta, moving.mean, moving.variance, options_.epsilon);
  }
  const detail::NormalizedBatch batch =
      detail::normalize_batch(x, affine.gamma, affine.beta, options_.epsilon, options_.statistics);
  const auto rows = static_cast<double>(detail::leading_axes(x.shape()).count());
  if (phase == Phase::train && (batch.pooled_count.defined() || rows > 0)) {
    const Tensor count = batch.pooled_count.defined() ? batch.pooled_count : scalar(rows);
    const detail::Moments moving =
        detail::update_moments({moving_mean_.value(), moving_variance_.value()}, batch.moments, count,
                               options_.momentum, options_.stored_variance);
    moving_mean_.assign(moving.mean);
    moving_variance_.assign(moving.variance);
  }
  return batch.output;
}

LayerNorm::LayerNorm(Options options) : options_(std::move(options)) {
  detail::OptionCheck("layer_norm", *this).not_negative("epsilon", options_.epsilon);
}

Tensor LayerNorm::forward(const Tensor& x) {
  detail::require_least_rank("layer_norm", x, 1, "[..., channels]");
  detail::require_dtype("layer_norm", x, *this);
  const Affine affine = read_affine(*this, options_, x.dim(-1), gamma_, beta_);
  return layer_norm(x, affine.gamma, affine.beta, options_.epsilon);
}

GroupNorm::GroupNorm(Options options) : options_(std::move(options)) {
  const detail::OptionCheck check("group_norm", *this);
  check.at_least_one("groups", options_.groups);
  check.not_negative("epsilon", options_.epsilon);
}

Tensor GroupNorm::forward(const Tensor& x) {
  detail::require_least_rank("group_norm", x, 2, "[batch, ..., channels]");
  detail::require_dtype("group_norm", x, *this);
  const std::int64_t channels = x.dim(-1);
  const std::int64_t groups = options_.groups;
  if (channels % groups != 0) {
    detail::fail("group_norm",
                 detail::text("input has ", channels, " channels, which ", groups, " groups do not divide"));
  }
  const Affine affine = read_affine(*this, options_, channels, gamma_, beta_);
  if (const std::int64_t expected = (options_.scale ? affine.gamma : affine.beta).count(); expected != channels) {
    detail::fail("group_norm", detail::text("input has ", channels, " channels, the layer expects ", expected));
  }

  // Positions are reduced first and results spread per channel, so that every pass over x runs along whole rows.
  const std::int64_t batch = x.dim(0);
  const std::int64_t positions = Shape(std::span(x.shape().begin() + 1, x.shape().end() - 1)).count();
  const auto group_mean = [&](const Tensor& values) {
    const Tensor by_group = reshape(mean(values, {1}), {batch, 1, groups, channels / groups});
    return repeat(mean(by_group, {3}), channels / groups, 2);
  };
  const Tensor rows = reshape(x, {batch, positions, channels});
  const Tensor centered = detail::centered(rows, group_mean);
  const Tensor factor = rsqrt(group_mean(square(centered)) + options_.epsilon) * affine.gamma;
  return reshape(centered * factor + affine.beta, x.shape());
}

}  // namespace lockstep
