#pragma once

#include "lockstep/detail/executor.hpp"
#include "lockstep/step_options.hpp"
#include "sides/program/log.hpp"

namespace lockstep::parity {

/// Replays traces of Lockstep's ops, in one process.
class OpReplayer final : public Replayer {
 public:
  Values replay(const Trace& trace, const ReplayRequest& request) const override;
};

/// Stands in for every op of a replay, those of gradient sweeps included. Ops that it binds itself run as they are.
using Interceptor = std::function<Tensors(const detail::Op& op, detail::TensorSpan inputs)>;

/// What only code in this process can ask of a replay.
struct Hooks {
  Interceptor intercept;
  /// Stands in for the values of data nodes.
  std::function<Tensor(const Node& node)> data;
  /// In graph mode the request must be for whole results.
  Mode mode = Mode::eager;
  /// Tensors that the interceptor puts here have values, and can be used, after the replay.
  Tensors* kept = nullptr;
};

/// `hooks` take the place of the request's disturbance.
Values replay_with(const Trace& trace, const ReplayRequest& request, const Hooks& hooks);

/// The outputs of a `data` or `op` node, with all floats in `dtype` if one is given.
Tensors compute(const Node& node, detail::TensorSpan inputs, std::optional<DType> dtype);
/// What a `sweep` node asks for, without its variables.
detail::GradientRequest request_of(const Node& node, detail::TensorSpan inputs);

/// The same values, without a history, for use after the step.
Tensor host_value(const Tensor& tensor);

/// The values of `value` with the history of `like`, so that gradients pass through.
Tensor in_place_of(const Tensor& like, const Tensor& value);

}  // namespace lockstep::parity
