#pragma once

#include <cstdint>

#include "lockstep/tensor.hpp"

namespace lockstep::detail {

using ArangeMaker = Tensor (*)(std::int64_t count, DType dtype);

/// If set, it does this thread's `arange` in place of host data, for traces at sizes whose values would fill the
/// memory.
ArangeMaker& arange_maker();

}  // namespace lockstep::detail
