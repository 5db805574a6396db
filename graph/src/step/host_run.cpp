#include "step/host_run.hpp"

#include <algorithm>
#include <atomic>

#include "lockstep/detail/eager_executor.hpp"
#include "lockstep/detail/savepoint.hpp"
#include "lockstep/detail/tape.hpp"

namespace lockstep::detail {
namespace {

std::atomic<std::uint64_t> runs_begun{0};

DType dtype_for(TensorSpan arguments) {
  const auto floating = std::ranges::find_if(arguments, is_floating, &Tensor::dtype);
  return floating == arguments.end() ? default_dtype() : floating->dtype();
}

/// The same values as new tensors of `step`, without their history.
Tensors hand_over(TensorSpan tensors, std::uint64_t step) {
  Tensors handed;
  handed.reserve(tensors.size());
  for (const Tensor& tensor : tensors) handed.push_back(make_tensor(tensor.type(), data_of(tensor).buffer, step));
  return handed;
}

}  // namespace

InsideStep::InsideStep(TensorSpan arguments, Line line)
    : step_(context().step, ++runs_begun),
      site_(context().site, {{}, line}),
      pinned_(context().pinned, false),
      recording_(context().recording, true),
      dtype_(dtype_for(arguments)) {}

HostRun run_host_code(const StepCall& call, TensorSpan arguments, BodyTracer* tracer, StepObserver* observer) {
  Tape tape(tracer);
  HostRun run;
  const auto host_code = [&]() -> const StepResult& {
    run.result = call.host_code(arguments);
    for (const Tensor& result : run.result.tensors) require_usable(result, "step result");
    return run.result;
  };
  if (observer == nullptr) {
    host_code();
  } else {
    run.note = observer->around_host_code(arguments, host_code);
  }
  return run;
}

HostRun EagerRunner::run(const StepCall& call, StepObserver* observer, Line line) {
  const InsideStep inside(call.arguments, line);
  EagerExecutor executor = built_ ? EagerExecutor() : EagerExecutor(building_);
  const DryRun dry_run;
  HostRun run = run_host_code(call, hand_over(call.arguments, context().step), nullptr, observer);
  run.result.tensors = hand_over(run.result.tensors, 0);
  if (!call.build_only) executor.commit();
  built_ = true;
  return run;
}

StepResult run_inlined(const StepCall& call) {
  Savepoint savepoint;
  try {
    return call.host_code(call.arguments);
  } catch (...) {
    savepoint.roll_back();
    throw;
  }
}

}  // namespace lockstep::detail
