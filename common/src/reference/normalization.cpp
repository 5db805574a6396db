#include "kernels/normalization.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/across_ranks.hpp"

namespace lockstep::detail::reference {
namespace {

using Values = std::vector<double>;

/// Calls `visit(index, row, channel)` for each element.
template <class Visit>
void for_each_element(const NormalizationShape& shape, const Visit& visit) {
  for (std::int64_t row = 0; row < shape.rows; ++row) {
    for (std::int64_t channel = 0; channel < shape.channels; ++channel)
      visit(row * shape.channels + channel, row, channel);
  }
}

/// For each channel, the sum of `term(index, channel)` over this rank's rows.
template <class Term>
Values channel_sums(const NormalizationShape& shape, const Term& term) {
  Values sums(shape.channels);
  for_each_element(shape, [&](auto index, auto /*row*/, auto channel) { sums[channel] += term(index, channel); });
  return sums;
}

/// For each channel, the mean of `term(index, channel)` over the batch.
template <class Term>
Values channel_means(const NormalizationShape& shape, const Term& term) {
  Values means = channel_sums(shape, term);
  const double rows = pool_sums(shape, means);
  for (double& mean : means) mean /= rows;
  return means;
}

/// For each row, the mean of `term(index, row, channel)` over the channels.
template <class Term>
Values row_means(const NormalizationShape& shape, const Term& term) {
  Values means(shape.rows);
  for_each_element(shape, [&](auto index, auto row, auto channel) { means[row] += term(index, row, channel); });
  for (double& mean : means) mean /= static_cast<double>(shape.channels);
  return means;
}

/// A mean is a first estimate plus the mean distance from that, which makes it exact for equal values.
Values plus(Values estimates, const Values& distances) {
  for (std::size_t index = 0; index < estimates.size(); ++index) {
    if (std::isfinite(estimates[index])) estimates[index] += distances[index];
  }
  return estimates;
}

/// x, normalised with the statistics of a group: a channel in batch norm, a row in layer norm.
struct Normalized {
  Normalized(const double* values, const double* means, const double* variances, std::int64_t groups, double epsilon)
      : x(values), mean(means, means + groups), inverse_deviation(groups) {
    std::transform(variances, variances + groups, inverse_deviation.begin(),
                   [=](double variance) { return 1 / std::sqrt(variance + epsilon); });
  }

  double operator()(std::int64_t index, std::int64_t group) const {
    return (x[index] - mean[group]) * inverse_deviation[group];
  }

  const double* x;
  Values mean;
  Values inverse_deviation;
};

/// From the inputs with these numbers; the variance follows the mean.
Normalized by_channel(const NormalizationShape& shape, const Operands& operands, std::size_t x, std::size_t mean) {
  return {operands.input<double>(x), operands.input<double>(mean), operands.input<double>(mean + 1), shape.channels,
          shape.epsilon};
}

Normalized by_row(const NormalizationShape& shape, const double* x) {
  const Values near = row_means(shape, [&](auto index, auto /*row*/, auto /*channel*/) { return x[index]; });
  const Values mean =
      plus(near, row_means(shape, [&](auto index, auto row, auto /*channel*/) { return x[index] - near[row]; }));
  const Values variance =
      row_means(shape, [&](auto index, auto row, auto /*channel*/) { return std::pow(x[index] - mean[row], 2); });
  return {x, mean.data(), variance.data(), shape.rows, shape.epsilon};
}

void scale_and_shift(const NormalizationShape& shape, const Operands& operands, const Normalized& h) {
  for_each_element(shape, [&](auto index, auto /*row*/, auto channel) {
    operands.output<double>(0)[index] =
        h(index, channel) * operands.input<double>(1)[channel] + operands.input<double>(2)[channel];
  });
}

void run_batch_norm(const NormalizationShape& shape, const Operands& operands) {
  const auto* x = operands.input<double>(0);
  const Values near = channel_means(shape, [&](auto index, auto /*channel*/) { return x[index]; });
  const Values mean =
      plus(near, channel_means(shape, [&](auto index, auto channel) { return x[index] - near[channel]; }));
  const Values variance =
      channel_means(shape, [&](auto index, auto channel) { return std::pow(x[index] - mean[channel], 2); });
  std::ranges::copy(mean, operands.output<double>(1));
  std::ranges::copy(variance, operands.output<double>(2));
  if (Values nothing; shape.across_ranks) *operands.output<double>(3) = pool_sums(shape, nothing);
  scale_and_shift(shape, operands, {x, mean.data(), variance.data(), shape.channels, shape.epsilon});
}

void run_normalize(const NormalizationShape& shape, const Operands& operands) {
  scale_and_shift(shape, operands, by_channel(shape, operands, 0, 3));
}

void run_gradient(const NormalizationShape& shape, const Operands& operands) {
  const auto* dy = operands.input<double>(0);
  const auto* gamma = operands.input<double>(2);
  const Normalized h = by_channel(shape, operands, 1, 3);
  const auto dy_alone = [&](auto index, auto /*channel*/) { return dy[index]; };
  const auto dy_h = [&](auto index, auto channel) { return dy[index] * h(index, channel); };
  const Values mean_dy = channel_means(shape, dy_alone);
  const Values mean_dy_h = channel_means(shape, dy_h);
  std::ranges::copy(channel_sums(shape, dy_h), operands.output<double>(1));
  std::ranges::copy(channel_sums(shape, dy_alone), operands.output<double>(2));
  for_each_element(shape, [&](auto index, auto /*row*/, auto channel) {
    operands.output<double>(0)[index] = gamma[channel] * h.inverse_deviation[channel] *
                                        (dy[index] - mean_dy[channel] - h(index, channel) * mean_dy_h[channel]);
  });
}

/// Differentiates sum(u dx) + v dgamma + w dbeta. With r the inverse deviation and E the mean over the rows, that is
///   rows (gamma r core + v E[dy h] + w E[dy]),  core = E[u dy] - E[u] E[dy] - E[u h] E[dy h].
/// x acts through h, as in the first gradient, and through r, whose derivative is -r^2 h / rows.
void run_second_gradient(const NormalizationShape& shape, const Operands& operands) {
  const auto* u = operands.input<double>(0);
  const auto* v = operands.input<double>(1);
  const auto* w = operands.input<double>(2);
  const auto* dy = operands.input<double>(3);
  const auto* gamma = operands.input<double>(5);
  const Normalized h = by_channel(shape, operands, 4, 6);
  const Values& r = h.inverse_deviation;
  const Values mean_u = channel_means(shape, [&](auto index, auto /*channel*/) { return u[index]; });
  const Values mean_dy = channel_means(shape, [&](auto index, auto /*channel*/) { return dy[index]; });
  const Values mean_u_h = channel_means(shape, [&](auto index, auto channel) { return u[index] * h(index, channel); });
  const Values mean_dy_h =
      channel_means(shape, [&](auto index, auto channel) { return dy[index] * h(index, channel); });
  const Values core = channel_means(shape, [&](auto index, auto channel) {
    return u[index] * dy[index] - mean_u[channel] * mean_dy[channel] - mean_u_h[channel] * mean_dy_h[channel];
  });
  const auto dh = [&](auto index, auto channel) {
    return v[channel] * dy[index] -
           gamma[channel] * r[channel] * (u[index] * mean_dy_h[channel] + dy[index] * mean_u_h[channel]);
  };
  const Values mean_dh = channel_means(shape, dh);
  const Values mean_dh_h =
      channel_means(shape, [&](auto index, auto channel) { return dh(index, channel) * h(index, channel); });

  for_each_element(shape, [&](auto index, auto /*row*/, auto channel) {
    const double scale = gamma[channel] * r[channel];
    const double here = h(index, channel);
    operands.output<double>(0)[index] =
        scale * (u[index] - mean_u[channel] - here * mean_u_h[channel]) + v[channel] * here + w[channel];
    operands.output<double>(1)[index] =
        r[channel] * (dh(index, channel) - mean_dh[channel] - here * mean_dh_h[channel] - here * scale * core[channel]);
  });
  const Values of_gamma = channel_sums(shape, [&](auto index, auto channel) {
    return r[channel] * dy[index] * (u[index] - mean_u[channel] - h(index, channel) * mean_u_h[channel]);
  });
  std::ranges::copy(of_gamma, operands.output<double>(2));
}

void run_layer_norm(const NormalizationShape& shape, const Operands& operands) {
  const Normalized h = by_row(shape, operands.input<double>(0));
  for_each_element(shape, [&](auto index, auto row, auto channel) {
    operands.output<double>(0)[index] =
        h(index, row) * operands.input<double>(1)[channel] + operands.input<double>(2)[channel];
  });
}

void run_layer_norm_gradient(const NormalizationShape& shape, const Operands& operands) {
  const auto* dy = operands.input<double>(0);
  const auto* gamma = operands.input<double>(2);
  const Normalized h = by_row(shape, operands.input<double>(1));
  const Values mean_dh =
      row_means(shape, [&](auto index, auto /*row*/, auto channel) { return dy[index] * gamma[channel]; });
  const Values mean_dh_h =
      row_means(shape, [&](auto index, auto row, auto channel) { return dy[index] * gamma[channel] * h(index, row); });
  std::fill_n(operands.output<double>(1), shape.channels, 0.0);
  std::fill_n(operands.output<double>(2), shape.channels, 0.0);
  for_each_element(shape, [&](auto index, auto row, auto channel) {
    operands.output<double>(0)[index] =
        h.inverse_deviation[row] * (dy[index] * gamma[channel] - mean_dh[row] - h(index, row) * mean_dh_h[row]);
    operands.output<double>(1)[channel] += dy[index] * h(index, row);
    operands.output<double>(2)[channel] += dy[index];
  });
}

Kernel kernel_of(void (*run)(const NormalizationShape&, const Operands&), const NormalizationShape& shape) {
  return {.run = [=](const Operands& operands) { run(shape, operands); }};
}

}  // namespace

Kernel batch_norm(const NormalizationShape& shape) { return kernel_of(run_batch_norm, shape); }
Kernel normalize(const NormalizationShape& shape) { return kernel_of(run_normalize, shape); }
Kernel batch_norm_gradient(const NormalizationShape& shape) { return kernel_of(run_gradient, shape); }
Kernel batch_norm_second_gradient(const NormalizationShape& shape) { return kernel_of(run_second_gradient, shape); }
Kernel layer_norm(const NormalizationShape& shape) { return kernel_of(run_layer_norm, shape); }
Kernel layer_norm_gradient(const NormalizationShape& shape) { return kernel_of(run_layer_norm_gradient, shape); }

}  // namespace lockstep::detail::reference
