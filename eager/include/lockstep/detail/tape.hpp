#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "lockstep/detail/body_tracer.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

struct LoopHistory;

/// Gives each tensor its history and differentiates through it, whether the executor below computes or traces. The
/// tensors own the history, so what nobody can reach any more is freed at once.
class Tape final : public StackedExecutor {
 public:
  /// Without a tracer, a `DryRun` must lie below it.
  explicit Tape(BodyTracer* tracer) : tracer_(tracer) {}

  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  Tensors differentiate(const GradientRequest& request) override;
  LoopValues loop(const Loop& loop) override;
  /// A write cuts the history, so there is nothing to record.
  void update(const Update& update) override { below().update(update); }

 private:
  friend class LoopRun;

  /// With `keep` off it only runs the rounds. Gives the tracer's number for the body too.
  std::pair<LoopValues, int> run_loop(const Loop& loop, bool keep);
  [[noreturn]] void explain_unreached(const GradientRequest& request, const Tensors& gradients) const;

  BodyTracer* tracer_;
  /// For each variable that was read, an identity: no older op can depend on it.
  std::unordered_map<const VariableState*, std::uint64_t> first_reads_;
  std::optional<Line> last_stop_;
  std::size_t recorded_ = 0;
  /// The innermost loop that is running, or null.
  LoopHistory* loop_ = nullptr;
  /// To loops and rounds.
  std::uint64_t numbers_given_ = 0;
};

}  // namespace lockstep::detail
