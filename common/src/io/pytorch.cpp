#include "lockstep/io/pytorch.hpp"

#include <algorithm>
#include <array>

#include "io/formats/bytes.hpp"
#include "io/pytorch_packed.hpp"
#include "io/state_matcher.hpp"
#include "lockstep/io/safetensors.hpp"
#include "lockstep/model.hpp"
#include "lockstep/ops/shaping.hpp"

namespace lockstep {
namespace {

using detail::text;
using VariablesByPath = std::map<std::string, Variable>;

struct Synonym {
  std::string_view theirs;
  std::string_view ours;
};

constexpr std::array<Synonym, 6> synonyms{{{"weight", "kernel"},
                                           {"weight", "gamma"},
                                           {"weight", "embeddings"},
                                           {"bias", "beta"},
                                           {"running_mean", "moving_mean"},
                                           {"running_var", "moving_variance"}}};

/// The line that names the tensor or its innermost module.
PyTorchName line_for(const std::string& key, const std::vector<PyTorchName>& names) {
  PyTorchName best;
  for (const PyTorchName& name : names) {
    const bool covers = name.from.empty() || key == name.from || key.starts_with(name.from + '.');
    if (covers && name.from.size() >= best.from.size()) best = name;
  }
  return best;
}

std::string joined(std::string_view parent, std::string_view child) {
  return text(parent, parent.empty() || child.empty() ? "" : "/", child);
}

/// The key with its module renamed, and its last part still PyTorch's.
std::string path_for(const std::string& key, const PyTorchName& line) {
  std::string rest = key.substr(line.from.empty() ? 0 : std::min(key.size(), line.from.size() + 1));
  std::ranges::replace(rest, '.', '/');
  return joined(line.to, rest);
}

Variable find_variable(const std::string& path, const VariablesByPath& variables) {
  if (variables.contains(path)) return variables.at(path);
  const std::size_t last_part = path.rfind('/') + 1;
  for (const auto& [theirs, ours] : synonyms) {
    const std::string renamed = text(path.substr(0, last_part), ours);
    if (path.substr(last_part) == theirs && variables.contains(renamed)) return variables.at(renamed);
  }
  return {};
}

/// Reorders an axis that counts channel by channel into one that counts pixel by pixel.
Tensor channels_last(const Tensor& x, int axis, std::int64_t channels) {
  if (channels == 1) return x;
  if (channels < 1 || axis >= x.rank() || x.dim(axis) % channels != 0) {
    io::refuse("of shape ", x.shape(), " does not divide into ", channels, " channels");
  }
  const std::int64_t before = axis == 0 ? 1 : x.dim(0);
  const Tensor split = reshape(x, {before, channels, x.dim(axis) / channels, -1});
  return reshape(transpose(split, {0, 2, 1, 3}), x.shape());
}

/// A weight is [outputs, inputs, window...], and a kernel [window..., inputs, outputs]. A transposed convolution swaps
/// inputs and outputs on both sides, so one rule serves it too.
Tensor kernel_from(const Tensor& weight) {
  if (weight.rank() < 2) return weight;
  Axes order;
  for (int axis = 2; axis < weight.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  order.push_back(0);
  return transpose(weight, order);
}

Tensor converted(const Tensor& stored, const Variable& variable, const PyTorchName& line) {
  const Tensor by_pixel = channels_last(stored, 0, line.output_channels);
  const std::string path = text('/', variable.path());
  if (path.ends_with("/recurrent_kernel")) return kernel_from(by_pixel);
  return path.ends_with("/kernel") ? kernel_from(channels_last(by_pixel, 1, line.input_channels)) : by_pixel;
}

}  // namespace

void load_pytorch(const std::filesystem::path& path, Module& module, const std::vector<PyTorchName>& names) {
  const TensorFile file = read_safetensors(path);
  io::about(path.native(), [&] {
    const Variables weights = io::weights_among(module.variables());
    VariablesByPath variables;
    for (const Variable& variable : weights) variables[variable.path()] = variable;
    const auto variable_for = [&](const std::string& key) {
      return find_variable(joined(module.path(), path_for(key, line_for(key, names))), variables);
    };
    const auto takes = [&](const std::string& key) { return variable_for(key).defined(); };
    io::StateMatcher matcher(weights);
    for (const auto& [key, stored] : io::unpack_modules(file.tensors, takes)) {
      if (text('.', key).ends_with(".num_batches_tracked")) continue;
      const PyTorchName line = line_for(key, names);
      const Variable variable = variable_for(key);
      if (!variable.defined()) {
        matcher.add_extra(key);
        continue;
      }
      try {
        const Tensor value = key == line.from ? stored : converted(stored, variable, line);
        matcher.offer(variable.name(), value, text(key, " as ", variable.name()));
      } catch (const Error& error) {
        matcher.add_misshapen(variable.name(), text(io::printable(key), ' ', error.what()));
      }
    }
    module.model().set_state(matcher.values());
  });
}

}  // namespace lockstep
