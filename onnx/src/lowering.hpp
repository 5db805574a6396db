#pragma once

#include "lockstep/detail/executor.hpp"

namespace lockstep::detail {

/// Replaces the ops that ONNX lacks, or that runtimes lack for some dtype, by simpler ones of ours.
class Lowering final : public StackedExecutor {
 public:
  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
};

}  // namespace lockstep::detail
