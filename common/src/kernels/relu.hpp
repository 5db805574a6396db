#pragma once

#include <optional>

namespace lockstep::detail {

/// The slope (at least 0) of a leaky ReLU that a kernel applies on the way, or nothing. A kernel with it gives exactly
/// the bits of the kernel without it and a separate `Function::relu` or `Function::relu_gradient`.
using FusedRelu = std::optional<float>;

}  // namespace lockstep::detail
