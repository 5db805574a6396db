#pragma once

#include "lockstep/tensor.hpp"

namespace lockstep::detail {

/// Minus the log-softmax of each row of `logits` at its label. `labels` are i64, in the shape of the rows.
Tensor cross_entropy_of_labels(const Tensor& logits, const Tensor& labels);

}  // namespace lockstep::detail
