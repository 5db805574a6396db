#pragma once

#include <filesystem>

#include "lockstep/tensor.hpp"

namespace lockstep {

/// The whole of a .npy or IDX file, plain or in gzip, such as token ids. Integers become i64, and f16 becomes f32.
Tensor read_array(const std::filesystem::path& path);

}  // namespace lockstep
