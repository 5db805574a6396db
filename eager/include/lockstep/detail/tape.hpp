#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

/// Gives each tensor its history and differentiates through it, whether the executor below computes or traces. The
/// tensors own the history, so what nobody can reach any more is freed at once.
class Tape final : public StackedExecutor {
 public:
  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  Tensors differentiate(const GradientRequest& request) override;
  /// A write cuts the history, so there is nothing to record.
  void update(const Update& update) override { below().update(update); }

 private:
  [[noreturn]] void explain_unreached(const GradientRequest& request, const Tensors& gradients) const;

  /// The identity of each variable's first read: no older op can depend on it.
  std::unordered_map<const VariableState*, std::uint64_t> first_reads_;
  std::optional<Line> last_stop_;
  std::size_t recorded_ = 0;
};

}  // namespace lockstep::detail
