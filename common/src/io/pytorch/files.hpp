#pragma once

#include <filesystem>

#include "lockstep/io/safetensors.hpp"

namespace lockstep::io {

/// All tensors of a safetensors file, of the shards that an index lists, or of the one of these that a folder holds.
TensorFile read_state_dict(const std::filesystem::path& path);

}  // namespace lockstep::io
