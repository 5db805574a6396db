#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "lockstep/detail/body_tracer.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/detail/step_observer.hpp"

namespace lockstep::detail {

/// What one run of a step's host code left.
struct HostRun {
  StepResult result;
  StepObserver::Note note;
};

/// While it lives, tensors belong to a new run of a step.
class InsideStep {
 public:
  InsideStep(TensorSpan arguments, Line line);

 private:
  Override<std::uint64_t> step_;
  Override<Site> site_;
  Override<bool> pinned_;
  Override<bool> recording_;
  DefaultDType dtype_;
};

/// Runs the host code under a tape and the observer, on top of the executor that the caller has stacked. `tracer` is
/// null if that computes.
HostRun run_host_code(const StepCall& call, TensorSpan arguments, BodyTracer* tracer, StepObserver* observer);

/// One step in eager mode.
class EagerRunner {
 public:
  HostRun run(const StepCall& call, StepObserver* observer, Line line);

 private:
  /// Until a call has ended well, layers may be making their variables, so threads take turns at them.
  std::mutex building_;
  std::atomic<bool> built_ = false;
};

/// For a step within a step. If it throws, its writes are undone.
StepResult run_inlined(const StepCall& call);

}  // namespace lockstep::detail
