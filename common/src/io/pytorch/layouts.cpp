#include "io/pytorch/layouts.hpp"

#include "io/formats/bytes.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::io {
namespace {

/// Reorders an axis that counts channel by channel into one that counts pixel by pixel, or `back`.
Tensor channels_last(const Tensor& x, int axis, std::int64_t channels, bool back = false) {
  if (channels == 1) return x;
  if (channels < 1 || axis >= x.rank() || x.dim(axis) % channels != 0) {
    refuse("of shape ", x.shape(), " does not divide into ", channels, " channels");
  }
  const std::int64_t before = axis == 0 ? 1 : x.dim(0);
  const std::int64_t slow = back ? x.dim(axis) / channels : channels;
  const Tensor split = reshape(x, {before, slow, x.dim(axis) / slow, -1});
  return reshape(transpose(split, {0, 2, 1, 3}), x.shape());
}

/// Moves the first `count` axes, reversed, behind the others; or `back`.
Tensor window_first(const Tensor& x, int count, bool back = false) {
  if (x.rank() < 2) return x;
  Axes order;
  for (int axis = count; axis < x.rank(); ++axis) order.push_back(axis);
  for (int axis = count - 1; axis >= 0; --axis) order.push_back(axis);
  Axes inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
  return transpose(x, back ? inverse : order);
}

bool is_named(const Wanted& weight, std::string_view name) { return text('/', weight.path).ends_with(text('/', name)); }
bool is_input_vector(const Wanted& weight) { return is_named(weight, "v") && is_spectral_norm(*weight.owner); }

}  // namespace

Tensor to_our_layout(const Tensor& stored, const Wanted& weight, const PyTorchName& line) {
  const Shape& shape = weight.type.shape;
  if (is_input_vector(weight)) {
    Shape theirs{-1};
    for (int axis = 0; axis + 1 < shape.rank(); ++axis) theirs.push_back(shape[axis]);
    return window_first(reshape(channels_last(stored, 0, line.input_channels), theirs), 1);
  }
  const bool kernel = is_named(weight, "kernel");
  if (kernel && line.transposed) {
    return channels_last(channels_last(stored, 0, line.input_channels), 1, line.output_channels);
  }
  const Tensor by_pixel = channels_last(stored, 0, line.output_channels);
  if (is_named(weight, "recurrent_kernel")) return window_first(by_pixel, 2);
  return kernel ? window_first(channels_last(by_pixel, 1, line.input_channels), 2) : by_pixel;
}

Tensor to_their_layout(const Tensor& value, const Wanted& weight, const PyTorchName& line) {
  if (is_input_vector(weight)) {
    return channels_last(reshape(window_first(value, 1, true), {value.count()}), 0, line.input_channels, true);
  }
  const bool kernel = is_named(weight, "kernel");
  if (kernel && line.transposed) {
    return channels_last(channels_last(value, 0, line.input_channels, true), 1, line.output_channels, true);
  }
  Tensor stored = kernel || is_named(weight, "recurrent_kernel") ? window_first(value, 2, true) : value;
  if (kernel) stored = channels_last(stored, 1, line.input_channels, true);
  return channels_last(stored, 0, line.output_channels, true);
}

Tensor swap_gru_gates(const Tensor& packed) {
  const Tensors parts = split(packed, 3, 0);
  return concat({parts[1], parts[0], parts[2]}, 0);
}

bool is_spectral_norm(const Module& module) {
  const std::vector<ExpectedWeight> own = module.expected_weights();
  const std::vector<Module*> children = module.children();
  return own.size() == 2 && own[0].name == "v" && own[1].name == "u" && !children.empty() &&
         children[0]->path() == module.path() + "/layer";
}

}  // namespace lockstep::io
