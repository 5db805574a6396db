#include "step/graph_runner.hpp"

#include <algorithm>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/graph_dump.hpp"
#include "lockstep/kernels.hpp"
#include "passes/passes.hpp"

namespace lockstep::detail {
namespace {

std::string signature_of(const StepCall& call, const StepObserver* observer) {
  std::string signature =
      text(default_dtype(), ' ', observer == nullptr ? 0 : observer->identity(), ' ', replica_key(), ' ');
  append_kernel_settings(signature);
  signature += to_string(matmul_precision());
  for (const Tensor& argument : call.arguments) append_key(signature, argument.type());
  return signature + call.signature;
}

/// In the whole process, since the steps of a model share its members.
std::atomic<std::uint64_t> leaking_traces{0};

bool has_other_owner(const Tensor& tensor) { return TensorAccess::of(tensor).use_count() > 1; }

Plan compile(Graph graph, const std::string& name) {
  const auto show = [&](std::string_view stage) {
    const std::string heading = text(name, ' ', stage, ": ", count_nodes(graph), " ops");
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

bool GraphRunner::Trace::holds() const {
  if (!std::ranges::all_of(host.assumed, [](const auto& entry) { return *entry.first == entry.second; })) return false;
  if (leaking_traces_before == leaking_traces) return true;
  // Another step may have put a tensor of its own in the place of a captured one.
  for (std::size_t index = 0; index < held.size(); ++index) {
    if (held[index] && !has_other_owner(host.captured[index])) return false;
  }
  return true;
}

HostRun GraphRunner::run(const StepCall& call, StepObserver* observer, const StepOptions& options, Line line) {
  std::string signature = signature_of(call, observer);
  SharedTrace chosen = find(signature, options);
  if (!chosen) {
    const std::scoped_lock lock(tracing_);
    chosen = find(signature, options);
    if (!chosen) chosen = trace(call, std::move(signature), observer, options, line);
  }
  if (call.build_only) return {};

  const Override<Site> at_step(context().site, {{}, line});
  std::unique_ptr<Buffer> arena = arenas_.take(chosen->plan->arena_bytes);
  Tensors results = run_plan(*chosen->plan, call.arguments, chosen->host.captured, *arena);
  for (const auto& [setting, value] : chosen->host.written) *setting = value;
  arenas_.give_back(std::move(arena));
  return {{std::move(results), chosen->layout}, chosen->note};
}

GraphRunner::SharedTrace GraphRunner::find(const std::string& signature, const StepOptions& options) {
  if (options.retrace == Retrace::always) return nullptr;
  const std::scoped_lock lock(listing_);
  const auto reusable = std::ranges::find_if(traces_, [&](const SharedTrace& known) {
    return known->signature == signature && known->leaks.empty() && known->holds();
  });
  if (reusable == traces_.end()) return nullptr;
  traces_.splice(traces_.begin(), traces_, reusable);
  return traces_.front();
}

GraphRunner::SharedTrace GraphRunner::remove(const std::function<bool(const Trace&)>& matches) {
  const std::scoped_lock lock(listing_);
  const auto place = std::ranges::find_if(traces_, [&](const SharedTrace& known) { return matches(*known); });
  if (place == traces_.end()) return nullptr;
  SharedTrace removed = std::move(*place);
  traces_.erase(place);
  return removed;
}

GraphRunner::SharedTrace GraphRunner::trace(const StepCall& call, std::string signature, StepObserver* observer,
                                            const StepOptions& options, Line line) {
  Trace fresh{std::move(signature)};
  Graph graph;
  {
    const InsideStep inside(call.arguments, line);
    Tracer tracer;
    Tensors arguments;
    for (const Tensor& argument : call.arguments) arguments.push_back(tracer.add_argument(argument.type()));
    HostRun run = run_host_code(call, arguments, &tracer, observer);
    for (const Tensor& result : run.result.tensors) tracer.add_result(result);
    graph = tracer.take_graph();
    fresh.host = std::move(tracer.host);
    fresh.leaks = std::move(tracer.placeholders);
    fresh.layout = std::move(run.result.layout);
    fresh.note = std::move(run.note);
  }
  ++trace_count;

  const auto is_gone = [](const auto& placeholder) { return placeholder.expired(); };
  const SharedTrace leaky =
      remove([&](const Trace& known) { return known.signature == fresh.signature && !known.leaks.empty(); });
  if (options.retrace == Retrace::always || !std::ranges::all_of(fresh.leaks, is_gone)) fresh.key = key_of(graph);
  const auto is_same = [&](const Trace& known) {
    return !fresh.key.empty() && known.signature == fresh.signature && known.key == fresh.key;
  };
  if (const SharedTrace same = leaky && is_same(*leaky) ? leaky : remove(is_same)) {
    fresh.plan = same->plan;
    graph = {};
  } else {
    fresh.plan = std::make_shared<const Plan>(compile(std::exchange(graph, {}), options.name));
    ++compile_count;
  }

  // Only now are the gradient rules gone, with the tensors that they captured.
  std::erase_if(fresh.leaks, is_gone);
  fresh.leaks.shrink_to_fit();
  if (!fresh.leaks.empty()) ++leaking_traces;
  if (leaky && std::ranges::all_of(leaky->leaks, is_gone)) fresh.leaks.clear();
  fresh.leaking_traces_before = leaking_traces;
  std::ranges::transform(fresh.host.captured, std::back_inserter(fresh.held), has_other_owner);

  const std::scoped_lock lock(listing_);
  make_room(options, line);
  return traces_.emplace_front(std::make_shared<const Trace>(std::move(fresh)));
}

void GraphRunner::make_room(const StepOptions& options, Line line) {
  if (traces_.size() < options.most_plans) return;
  traces_.pop_back();
  if (++evictions_ != static_cast<std::int64_t>(options.most_plans)) return;
  log_warning(text("the step \"", options.name, "\" (", line, ") keeps being compiled anew: ", compile_count.load(),
                   " times so far, with room for ", options.most_plans,
                   " plans. Pad its inputs to a few shapes, pass numbers that change as tensors, or raise most_plans"));
}

}  // namespace lockstep::detail
