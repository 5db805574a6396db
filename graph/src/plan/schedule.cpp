#include <algorithm>
#include <cstring>
#include <map>

#include "plan/loop_kernel.hpp"
#include "plan/plan.hpp"

namespace lockstep::detail {
namespace {

/// A value, and the key of a packing.
using PackedValue = std::pair<ValueId, std::string>;

bool is_result(const Graph& graph, ValueId value) { return std::ranges::count(graph.results, value, &Use::value) != 0; }

/// For each value that is a variable's for the whole step, the variable's place in the list.
using Unwritten = std::map<ValueId, std::size_t>;

Unwritten unwritten_variables(const Graph& graph) {
  Unwritten found;
  for (std::size_t index = 0; index < graph.variables.size(); ++index) {
    const VariableFlow& flow = graph.variables[index];
    if (flow.first != no_value && (flow.last == no_value || flow.last == flow.first)) found.emplace(flow.first, index);
  }
  return found;
}

/// A packing that is smaller than its source pays even for one use in a call, since there is less to fetch.
bool is_worth_keeping(const Packing& packing, const Use& source, const Unwritten& unwritten) {
  return unwritten.contains(source.value) && packing.bytes < source.type.bytes();
}

/// One per node. A value that is `steady` is used in every round of a loop.
std::vector<std::shared_ptr<const Kernel>> choose_kernels(const Graph& graph, const std::vector<bool>& steady,
                                                          const Unwritten& unwritten) {
  const std::vector<Node>& nodes = graph.nodes;
  const auto wanted_by = [](const Node& node, const Kernel& kernel) {
    const Packing& packing = kernel.for_reuse->packings.front();
    return PackedValue{node.inputs[packing.input].value, packing.key};
  };
  KernelCache cache;
  std::vector<std::shared_ptr<const Kernel>> kernels;
  std::map<PackedValue, int> runs;
  for (const Node& node : nodes) {
    kernels.push_back(
        node.body ? std::make_shared<Kernel>(loop_kernel(*node.body, is_result(graph, node.outputs.back().value)))
                  : cache.find_or_prepare(node.op, types_of(node.inputs), types_of(node.outputs)));
    if (!kernels.back()->for_reuse) continue;
    const PackedValue packed = wanted_by(node, *kernels.back());
    const Packing& packing = kernels.back()->for_reuse->packings.front();
    const bool is_reused = (steady[packed.first] && !steady[node.outputs[0].value]) ||
                           is_worth_keeping(packing, node.inputs[packing.input], unwritten);
    runs[packed] += is_reused ? runs_worth_packing : 1;
  }
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    std::shared_ptr<const Kernel>& kernel = kernels[index];
    if (kernel->for_reuse && runs[wanted_by(nodes[index], *kernel)] >= runs_worth_packing) kernel = kernel->for_reuse;
  }
  return kernels;
}

class Scheduler {
 public:
  Scheduler(Plan& plan, const Unwritten& unwritten) : plan_(plan), unwritten_(unwritten) {
    const Graph& graph = plan.graph;
    plan.sizes.resize(graph.value_count);
    for (const Use& input : graph.inputs) plan.sizes[input.value] = input.type.bytes();
    for (const KnownValue& constant : graph.constants) plan.sizes[constant.value] = constant.tensor.type().bytes();
    for (const VariableFlow& flow : graph.variables) {
      if (flow.first != no_value) plan.sizes[flow.first] = flow.type.bytes();
    }
  }

  void add(const Node& node, std::shared_ptr<const Kernel> kernel) {
    Task task{.kernel = std::move(kernel),
              .effect = node.op.traits().effect || (node.body && !node.body->saved.empty()),
              .is_loop = node.body != nullptr,
              .caller = {plan_.ops.emplace_back(node.op).name(), node.site}};
    for (const Use& input : node.inputs) {
      task.inputs.push_back(input.value);
      task.caller.bytes += input.type.bytes();
    }
    for (const Use& output : node.outputs) {
      task.outputs.push_back(output.value);
      task.caller.bytes += plan_.sizes[output.value] = output.type.bytes();
    }
    for (const Packing& packing : task.kernel->packings) {
      ValueId& input = task.inputs[packing.input];
      const auto [known, first] = packed_.try_emplace({input, packing.key});
      if (first && is_worth_keeping(packing, node.inputs[packing.input], unwritten_)) {
        known->second = new_value(packing.bytes);
        plan_.kept.push_back({known->second, unwritten_.at(input), packing});
      } else if (first) {
        known->second = derive(input, packing.bytes, packing.run, {"pack", node.site});
      }
      input = known->second;
    }
    if (task.kernel->scratch_bytes != 0) task.scratch = new_value(task.kernel->scratch_bytes);
    plan_.tasks.push_back(std::move(task));
  }

  /// Gives back what a loop has saved, once no later loop needs it.
  void release_after_last_use(ValueId record) {
    const auto last = std::find_if(plan_.tasks.rbegin(), plan_.tasks.rend(), [&](const Task& task) {
      return std::ranges::count(task.inputs, record) + std::ranges::count(task.outputs, record) != 0;
    });
    plan_.tasks.insert(last.base(),
                       {.kernel = std::make_shared<Kernel>(release_kernel()), .inputs = {record}, .is_loop = true});
  }

  /// Puts the tasks first that have no effect and use only steady values.
  void form_prologue(std::vector<bool> steady) {
    steady.resize(plan_.sizes.size());
    std::vector<Task> others;
    for (Task& task : std::exchange(plan_.tasks, {})) {
      const bool once = !task.effect && !task.is_loop &&
                        std::ranges::all_of(task.inputs, [&](ValueId value) { return steady[value]; });
      for (const ValueId value : task.outputs) steady[value] = once;
      (once ? plan_.tasks : others).push_back(std::move(task));
    }
    plan_.prologue = plan_.tasks.size();
    std::ranges::move(others, std::back_inserter(plan_.tasks));
  }

  /// A variable may end as another began. It then gets a copy, so that no write at the end spoils another's source.
  void copy_moved_variables() {
    std::vector<bool> is_first(plan_.sizes.size());
    for (const VariableFlow& flow : plan_.graph.variables) {
      if (flow.first != no_value) is_first[flow.first] = true;
    }
    for (VariableFlow& flow : plan_.graph.variables) {
      if (flow.last == flow.first) flow.last = no_value;
      if (flow.last == no_value || !is_first[flow.last]) continue;
      const std::size_t bytes = plan_.sizes[flow.last];
      const auto copy = [bytes](const Operands& operands) {
        std::memcpy(operands.outputs[0], operands.inputs[0], bytes);
      };
      flow.last = derive(flow.last, bytes, copy, {"copy"});
    }
  }

 private:
  ValueId new_value(std::size_t bytes) {
    plan_.sizes.push_back(bytes);
    return static_cast<ValueId>(plan_.sizes.size() - 1);
  }

  ValueId derive(ValueId source, std::size_t bytes, KernelFunction function, KernelCaller caller) {
    const ValueId value = new_value(bytes);
    caller.bytes = plan_.sizes[source] + bytes;
    plan_.tasks.push_back({.kernel = std::make_shared<Kernel>(Kernel{std::move(function)}),
                           .inputs = {source},
                           .outputs = {value},
                           .caller = caller});
    return value;
  }

  Plan& plan_;
  const Unwritten& unwritten_;
  std::map<PackedValue, ValueId> packed_;
};

/// `steady` is empty unless it is a body that can run several times.
Plan schedule_graph(Graph graph, const std::vector<bool>& steady, const Unwritten& unwritten) {
  const auto kernels = choose_kernels(graph, steady.empty() ? std::vector<bool>(graph.value_count) : steady, unwritten);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Plan plan{std::move(graph)};
  Scheduler scheduler(plan, unwritten);
  for (std::size_t index = 0; index < nodes.size(); ++index) scheduler.add(nodes[index], kernels[index]);
  for (const Node& node : nodes) {
    const ValueId record = node.outputs.back().value;
    if (node.body && !node.body->saved.empty() && !is_result(plan.graph, record))
      scheduler.release_after_last_use(record);
  }
  scheduler.copy_moved_variables();
  if (!steady.empty()) scheduler.form_prologue(steady);
  return plan;
}

}  // namespace

Plan schedule(Graph graph) {
  const Unwritten unwritten = unwritten_variables(graph);
  return schedule_graph(std::move(graph), {}, unwritten);
}

Plan schedule_body(const Body& body) {
  Plan plan = schedule_graph(
      body.graph, body.runs_often() ? steady_values(body.graph, steady_inputs(body)) : std::vector<bool>(), {});
  plan.is_body = true;
  return plan;
}

}  // namespace lockstep::detail
