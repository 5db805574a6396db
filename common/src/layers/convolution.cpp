#include "lockstep/layers/convolution.hpp"

#include <algorithm>

#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {
namespace {

template <class Options>
void check_options(const detail::OptionCheck& check, const Options& options) {
  check.at_least_one("filters", options.filters);
  check.at_least_one("kernel", options.kernel);
  check.at_least_one("stride", options.stride);
  check.at_least_one("dilation", options.dilation);
  check.at_least_one("groups", options.groups);
  check.divides("groups", options.groups, "filters", options.filters);
  const Padding& padding = options.padding;
  if (std::min({padding.before.height, padding.before.width, padding.after.height, padding.after.width}) < 0) {
    check.refuse("padding must not be negative");
  }
}

std::int64_t channels_per_group(std::string_view kind, const Tensor& x, std::int64_t groups) {
  if (x.dim(-1) % groups != 0) {
    detail::fail(kind, detail::text("input has ", x.dim(-1), " channels, which ", groups, " groups do not divide"));
  }
  return x.dim(-1) / groups;
}

Tensor value_if_defined(const Variable& variable) { return variable.defined() ? variable.value() : Tensor(); }

constexpr std::string_view image_axes = "[batch, height, width, channels]";

}  // namespace

Conv2D::Conv2D(Options options) : options_(std::move(options)) { check_options({"conv2d", *this}, options_); }

Tensor Conv2D::forward(const Tensor& x, const detail::KernelMap& map) {
  detail::require_rank("conv2d", x, 4, image_axes);
  detail::require_dtype("conv2d", x, *this);
  if (!kernel_.defined()) {
    const std::int64_t channels = channels_per_group("conv2d", x, options_.groups);
    kernel_ = parameter("kernel", {options_.kernel.height, options_.kernel.width, channels, options_.filters},
                        options_.kernel_initializer);
  }
  if (options_.use_bias && !bias_.defined()) bias_ = parameter("bias", {options_.filters}, options_.bias_initializer);

  const Tensor weights = map ? map(kernel_) : kernel_.value();
  return conv2d(x, weights, value_if_defined(bias_),
                {options_.stride, options_.padding, options_.dilation, options_.groups, 0, options_.algorithm});
}

Conv2DTranspose::Conv2DTranspose(Options options) : options_(std::move(options)) {
  const detail::OptionCheck check("conv2d_transpose", *this);
  check_options(check, options_);
  const Size2 extra = options_.output_padding;
  if (std::min(extra.height, extra.width) < 0 || extra.height >= options_.stride.height ||
      extra.width >= options_.stride.width) {
    check.refuse(detail::text("output_padding must be at least 0 and less than the stride, but is ", extra.height,
                              " by ", extra.width));
  }
}

Tensor Conv2DTranspose::forward(const Tensor& x) {
  detail::require_rank("conv2d_transpose", x, 4, image_axes);
  detail::require_dtype("conv2d_transpose", x, *this);
  if (!kernel_.defined()) {
    const std::int64_t channels = channels_per_group("conv2d_transpose", x, options_.groups) * options_.groups;
    kernel_ = parameter("kernel",
                        {options_.kernel.height, options_.kernel.width, options_.filters / options_.groups, channels},
                        options_.kernel_initializer);
  }
  if (options_.use_bias && !bias_.defined()) bias_ = parameter("bias", {options_.filters}, options_.bias_initializer);

  const Tensor weights = kernel_.value();
  return conv2d_transpose(x, weights, value_if_defined(bias_),
                          {options_.stride, options_.padding, options_.dilation, options_.groups,
                           options_.output_padding, options_.algorithm});
}

Conv1D::Conv1D(Options options) : options_(std::move(options)) { check_options({"conv1d", *this}, options_); }

Tensor Conv1D::forward(const Tensor& x, const detail::KernelMap& map) {
  detail::require_rank("conv1d", x, 3, "[batch, length, channels]");
  detail::require_dtype("conv1d", x, *this);
  if (!kernel_.defined()) {
    const std::int64_t channels = channels_per_group("conv1d", x, options_.groups);
    kernel_ = parameter("kernel", {options_.kernel, channels, options_.filters}, options_.kernel_initializer);
  }
  if (options_.use_bias && !bias_.defined()) bias_ = parameter("bias", {options_.filters}, options_.bias_initializer);

  Padding along_width = options_.padding;
  along_width.before.height = along_width.after.height = 0;
  const Tensor image = expand_dims(x, 1);
  const Tensor weights = expand_dims(map ? map(kernel_) : kernel_.value(), 0);
  return squeeze(
      conv2d(image, weights, value_if_defined(bias_),
             {{1, options_.stride}, along_width, {1, options_.dilation}, options_.groups, 0, options_.algorithm}),
      1);
}

}  // namespace lockstep
