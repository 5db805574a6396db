#include "lockstep/detail/step_core.hpp"

#include "lockstep/detail/ranks.hpp"
#include "step/graph_runner.hpp"
#include "step/host_run.hpp"

namespace lockstep {

std::string_view to_string(Mode mode) { return mode == Mode::eager ? "eager" : "graph"; }

namespace detail {

class StepCore::Implementation {
 public:
  Implementation(StepOptions given, Line where) : options(std::move(given)), line(where) {}

  StepResult run(const StepCall& call) {
    {
      const CalledFrom caller(line);
      for (const Tensor& argument : call.arguments) require_usable(argument, "step argument");
    }
    StepObserver* observer = call.build_only ? nullptr : Observing::current();
    const Mode mode = observer == nullptr ? options.mode : observer->forced_mode().value_or(options.mode);
    const ObservedCall observed{options, line, mode, call.arguments};
    if (observer != nullptr) observer->before_call(observed);
    HostRun done = mode == Mode::eager ? eager.run(call, observer, line) : graph.run(call, observer, options, line);
    if (observer != nullptr) observer->after_call(observed, done.result, done.note);
    return std::move(done.result);
  }

  StepOptions options;
  Line line;
  EagerRunner eager;
  GraphRunner graph;
};

StepCore::StepCore(StepOptions options, Line line)
    : implementation_(std::make_unique<Implementation>(std::move(options), line)) {
  if (implementation_->options.most_plans == 0) fail("step", "most_plans must be at least 1", {{}, line});
}

StepCore::StepCore(StepCore&& other) noexcept = default;
StepCore& StepCore::operator=(StepCore&& other) noexcept = default;
StepCore::~StepCore() = default;

StepOptions& StepCore::options() const { return implementation_->options; }
Line StepCore::line() const { return implementation_->line; }
std::int64_t StepCore::trace_count() const { return implementation_->graph.trace_count; }
std::int64_t StepCore::compile_count() const { return implementation_->graph.compile_count; }

StepResult StepCore::run(const StepCall& call) {
  if (context().step != 0) {
    if (call.build_only) fail("step", "`build` cannot be called inside a step", {{}, implementation_->line});
    return run_inlined(call);
  }
  try {
    return implementation_->run(call);
  } catch (const std::bad_alloc&) {
    count_failure();
    const CalledFrom caller(implementation_->line);
    fail_out_of_memory("step");
  } catch (...) {
    count_failure();
    throw;
  }
}

}  // namespace detail
}  // namespace lockstep
