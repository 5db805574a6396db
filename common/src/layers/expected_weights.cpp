#include "layers/checks.hpp"
#include "lockstep/layers.hpp"

namespace lockstep {
namespace {

using Weights = std::vector<ExpectedWeight>;
constexpr std::int64_t any = ExpectedWeight::any;

Weights with_bias(Weights weights, bool use_bias, const Shape& shape) {
  if (use_bias) weights.push_back({"bias", shape});
  return weights;
}

template <class Options>
Weights affine_weights(const Options& options) {
  Weights weights;
  if (options.scale) weights.push_back({"gamma", {any}});
  if (options.center) weights.push_back({"beta", {any}});
  return weights;
}

Weights cell_kernels(std::int64_t units, std::int64_t gates) {
  return {{"kernel", {any, gates * units}}, {"recurrent_kernel", {units, gates * units}}};
}

}  // namespace

Weights Dense::expected_weights() const {
  return with_bias({{"kernel", {any, options_.units}}}, options_.use_bias, {options_.units});
}

Weights Conv1D::expected_weights() const {
  return with_bias({{"kernel", {options_.kernel, any, options_.filters}}}, options_.use_bias, {options_.filters});
}

Weights Conv2D::expected_weights() const {
  const auto [height, width] = options_.kernel;
  return with_bias({{"kernel", {height, width, any, options_.filters}}}, options_.use_bias, {options_.filters});
}

Weights Conv2DTranspose::expected_weights() const {
  const auto [height, width] = options_.kernel;
  return with_bias({{"kernel", {height, width, options_.filters / options_.groups, any}}}, options_.use_bias,
                   {options_.filters});
}

Weights Embedding::expected_weights() const { return {{"embeddings", {options_.vocabulary, options_.units}}}; }

Weights BatchNorm::expected_weights() const {
  Weights weights = affine_weights(options_);
  weights.push_back({"moving_mean", {any}, Role::statistic});
  weights.push_back({"moving_variance", {any}, Role::statistic});
  return weights;
}

Weights LayerNorm::expected_weights() const { return affine_weights(options_); }
Weights GroupNorm::expected_weights() const { return affine_weights(options_); }
Weights RMSNorm::expected_weights() const { return {{"gamma", {any}}}; }

Weights LSTMCell::expected_weights() const {
  const std::int64_t columns = 4 * options_.units;
  return with_bias(cell_kernels(options_.units, 4), options_.use_bias,
                   options_.two_biases ? Shape{2, columns} : Shape{columns});
}

Weights GRUCell::expected_weights() const {
  return with_bias(cell_kernels(options_.units, 3), options_.use_bias, {2, 3 * options_.units});
}

Weights detail::singular_vectors_of(const Module& layer) {
  const Weights inner = layer.expected_weights();
  if (inner.empty()) return {};
  const Shape& kernel = inner.front().shape;
  return {{"v", leading_axes(kernel), Role::statistic}, {"u", {kernel[kernel.rank() - 1]}, Role::statistic}};
}

}  // namespace lockstep
