#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "plan/plan.hpp"
#include "step/host_run.hpp"
#include "trace/tracer.hpp"

namespace lockstep::detail {

/// One step in graph mode: its traces, their plans, and the arenas that they share.
class GraphRunner {
 public:
  HostRun run(const StepCall& call, StepObserver* observer, const StepOptions& options, Line line);

  std::atomic<std::int64_t> trace_count = 0;
  std::atomic<std::int64_t> compile_count = 0;

 private:
  using Leaks = std::vector<std::weak_ptr<const TensorData>>;

  /// Constant once it is listed, so that threads may share it.
  struct Trace {
    /// Of the call: its arguments' types and all else that is known before the host code runs.
    std::string signature;
    /// Of the graph; kept only where the host code may run again.
    std::string key;
    HostEffects host;
    std::shared_ptr<const ResultLayout> layout;
    StepObserver::Note note;
    std::shared_ptr<const Plan> plan;
    /// Tensors of the step that the host code kept, as in a member. Its next run would fail if it used them, so the
    /// trace is not reused before one has been seen to replace them all.
    Leaks leaks;
    /// Whether the host code that made it still held each captured tensor.
    std::vector<bool> held;
    std::uint64_t leaking_traces_before = 0;

    bool holds() const;
  };
  using SharedTrace = std::shared_ptr<const Trace>;

  /// Null if none can be reused.
  SharedTrace find(const std::string& signature, const StepOptions& options);
  SharedTrace trace(const StepCall& call, std::string signature, StepObserver* observer, const StepOptions& options,
                    Line line);
  /// Takes the first that `matches` off the list; null if there is none.
  SharedTrace remove(const std::function<bool(const Trace&)>& matches);
  void make_room(const StepOptions& options, Line line);

  /// One thread traces at a time, while others run the plans that there are.
  std::mutex tracing_;
  std::mutex listing_;
  /// The last one used comes first.
  std::list<SharedTrace> traces_;
  std::int64_t evictions_ = 0;
  BufferPool arenas_;
};

}  // namespace lockstep::detail
