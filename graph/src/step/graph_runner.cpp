#include "step/graph_runner.hpp"

#include <algorithm>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/graph_dump.hpp"
#include "passes/passes.hpp"

namespace lockstep::detail {
namespace {

std::string signature_of(const StepCall& call, const StepObserver* observer) {
  std::string signature =
      text(default_dtype(), ' ', observer == nullptr ? 0 : observer->identity(), ' ', replica_key(), ' ');
  append_kernel_settings(signature);
  for (const Tensor& argument : call.arguments) append_key(signature, argument.type());
  return signature + call.signature;
}

bool still_hold(const SettingValues& assumed) {
  return std::ranges::all_of(assumed, [](const auto& entry) { return *entry.first == entry.second; });
}

Plan compile(Graph graph, const std::string& name) {
  const auto show = [&](std::string_view stage) {
    const std::string heading = text(name, ' ', stage, ": ", graph.nodes.size(), " ops");
    log_debug(heading);
    if (GraphDump* dump = GraphDump::current()) dump->add(heading, to_string(graph));
  };
  show("as traced");
  graph = optimise(std::move(graph));
  show("after the passes");
  Plan plan = plan_memory(schedule(std::move(graph)));
  log_debug(text(name, " runs ", plan.tasks.size(), " kernels in an arena of ", plan.arena_bytes, " bytes"));
  return plan;
}

}  // namespace

HostRun GraphRunner::run(const StepCall& call, StepObserver* observer, const StepOptions& options, Line line) {
  std::string signature = signature_of(call, observer);
  const auto reusable = std::ranges::find_if(traces_, [&](const Trace& known) {
    return options.retrace == Retrace::when_needed && known.signature == signature && still_hold(known.host.assumed);
  });
  if (reusable == traces_.end()) {
    trace(call, std::move(signature), observer, options, line);
  } else {
    traces_.splice(traces_.begin(), traces_, reusable);
  }
  if (call.build_only) return {};

  const Trace& chosen = traces_.front();
  if (!arena_ || arena_->size() < chosen.plan.arena_bytes) {
    arena_.reset();
    arena_ = std::make_unique<Buffer>(chosen.plan.arena_bytes);
  }
  Tensors inputs = call.arguments;
  inputs.insert(inputs.end(), chosen.host.captured.begin(), chosen.host.captured.end());
  Tensors results = run_plan(chosen.plan, inputs, *arena_);
  for (const auto& [setting, value] : chosen.host.written) *setting = value;
  return {{std::move(results), chosen.layout}, chosen.note};
}

void GraphRunner::trace(const StepCall& call, std::string signature, StepObserver* observer, const StepOptions& options,
                        Line line) {
  Trace fresh{std::move(signature)};
  Graph graph;
  {
    const InsideStep inside(call.arguments, line);
    Tracer tracer;
    Tensors arguments;
    for (const Tensor& argument : call.arguments) arguments.push_back(tracer.add_argument(argument.type()));
    HostRun run = run_host_code(call, arguments, observer);
    for (const Tensor& result : run.result.tensors) tracer.add_result(result);
    graph = std::move(tracer.graph);
    fresh.host = std::move(tracer.host);
    fresh.layout = std::move(run.result.layout);
    fresh.note = std::move(run.note);
  }
  ++trace_count;

  if (options.retrace == Retrace::always) fresh.key = key_of(graph);
  const auto same = std::ranges::find_if(traces_, [&](const Trace& known) {
    return !fresh.key.empty() && known.signature == fresh.signature && known.key == fresh.key;
  });
  if (same == traces_.end()) {
    fresh.plan = compile(std::move(graph), options.name);
    ++compile_count;
    make_room(options, line);
  } else {
    fresh.plan = std::move(same->plan);
    traces_.erase(same);
  }
  traces_.push_front(std::move(fresh));
}

void GraphRunner::make_room(const StepOptions& options, Line line) {
  if (traces_.size() < options.most_plans) return;
  traces_.pop_back();
  if (++evictions_ != static_cast<std::int64_t>(options.most_plans)) return;
  log_warning(text("the step \"", options.name, "\" (", line, ") keeps being compiled anew: ", compile_count,
                   " times so far, with room for ", options.most_plans,
                   " plans. Pad its inputs to a few shapes, pass numbers that change as tensors, or raise most_plans"));
}

}  // namespace lockstep::detail
