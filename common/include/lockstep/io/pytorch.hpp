#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/module.hpp"

namespace lockstep {

/// One line of a name map. Each "*" in `from` matches any text without a dot, which takes the place of the next "*" in
/// `to`. Lines with one `from`, or with one `to`, tie weights.
struct PyTorchName {
  /// A module in the `state_dict`, such as "features.0", or one of its tensors, which is then taken as it is.
  std::string from;
  /// The layer, or the variable, below the module that is loaded, such as "encoder/conv1".
  std::string to;
  /// For a Linear whose input is a flattened image: the image's channels. PyTorch flattens with the channels first and
  /// Lockstep with the channels last, so the kernel's rows must be reordered.
  std::int64_t input_channels = 1;
  /// Likewise for a Linear whose output is reshaped into an image.
  std::int64_t output_channels = 1;
  /// The weight is [inputs, outputs] already, as in the `Conv1D` of Hugging Face's GPT-2.
  bool transposed = false;
  /// With `from` alone, these tensors of the file are left out. With `to` alone, these weights of the model are: they
  /// keep their values, or get them from their initializers.
  bool skip = false;
};

/// Loads the parameters and moving statistics of `module` from a `state_dict` saved as safetensors, converting the
/// layouts. `path` is the file, the index of its shards, or a published model's folder. A name that the map leaves out
/// stands for itself, with "/" for ".". The library's layers need not have run. If anything does not fit, all of it is
/// listed and nothing changes.
void load_pytorch(const std::filesystem::path& path, Module& module, const std::vector<PyTorchName>& names = {});

/// The reverse, with the same map: a `state_dict` that PyTorch's `load_state_dict` takes from
/// `safetensors.torch.load_file`.
void save_pytorch(const std::filesystem::path& path, const Module& module, const std::vector<PyTorchName>& names = {});

}  // namespace lockstep
