#pragma once

#include <string>

#include "lockstep/tensor.hpp"

namespace lockstep::detail {

/// A check on values that a graph repeats at every call: an `Error` with `complaint`, unless the whole mask is true.
/// Returns the mask.
Tensor require_all(const Tensor& mask, std::string complaint);

}  // namespace lockstep::detail
