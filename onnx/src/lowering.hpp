#pragma once

#include "lockstep/detail/arange.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"

namespace lockstep::detail {

/// Replaces the ops that ONNX lacks, or that runtimes lack for some dtype, by simpler ones of ours. While it lives,
/// `arange` is an op.
class Lowering final : public StackedExecutor {
 public:
  Lowering();

  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;

 private:
  Override<ArangeMaker> arange_;
};

}  // namespace lockstep::detail
