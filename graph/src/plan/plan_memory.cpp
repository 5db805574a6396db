#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "plan/arena_layout.hpp"
#include "plan/plan.hpp"

namespace lockstep::detail {
namespace {

using Kind = Place::Kind;

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan) : plan_(plan), graph_(plan.graph), places_(plan.places), ends_(plan.sizes.size()) {
    places_.resize(plan.sizes.size());
    for (std::size_t index = 0; index < graph_.inputs.size(); ++index)
      places_[graph_.inputs[index].value] = {Kind::input, index};
    for (std::size_t index = 0; index < plan.kept.size(); ++index)
      places_[plan.kept[index].value] = {Kind::input, graph_.inputs.size() + index};
    for (std::size_t index = 0; index < graph_.constants.size(); ++index) {
      places_[graph_.constants[index].value] = {Kind::constant, index};
    }
    for (std::size_t index = 0; index < graph_.variables.size(); ++index) {
      const VariableFlow& flow = graph_.variables[index];
      if (flow.first != no_value) places_[flow.first] = {Kind::variable, index};
      if (flow.last != no_value) variables_.try_emplace(flow.last, index);
    }
    for (std::size_t index = 0; index < graph_.results.size(); ++index)
      results_.try_emplace(graph_.results[index].value, index);
    for (std::size_t time = 0; time < plan.tasks.size(); ++time) {
      for (const ValueId input : plan.tasks[time].inputs) ends_[input] = time + 1;
      if (plan.tasks[time].effect && !plan.is_body) safe_from_ = time + 1;
    }
    for_each_escape(graph_, [&](ValueId value) { ends_[value] = plan.tasks.size() + 1; });
    // What the prologue makes for the other tasks must last through all rounds, and so lies in the arena.
    for (const Task& task : std::span(plan.tasks).first(plan.prologue)) {
      for (const ValueId value : task.outputs) {
        if (ends_[value] > plan.prologue) ends_[value] = plan.tasks.size() + 1;
        variables_.erase(value);
        results_.erase(value);
      }
    }
  }

  void run() {
    for (std::size_t time = 0; time < plan_.tasks.size(); ++time) place_outputs(time);
    const ArenaLayout layout = lay_out(blocks_);
    for (Place& place : places_) {
      if (place.kind == Kind::arena) place.index = layout.offsets[place.index];
    }
    plan_.arena_bytes = layout.bytes;
    for (const Task& task : plan_.tasks) {
      plan_.most_operands = std::max(plan_.most_operands, task.inputs.size() + task.outputs.size());
      for (const ValueId value : task.inputs) plan_.operands.push_back(places_[value]);
      for (const ValueId value : task.outputs) plan_.operands.push_back(places_[value]);
      if (task.scratch != no_value) plan_.operands.push_back(places_[task.scratch]);
      if (&task < plan_.tasks.data() + plan_.prologue) plan_.prologue_operands = plan_.operands.size();
    }
  }

 private:
  void place_outputs(std::size_t time) {
    const Task& task = plan_.tasks[time];
    const std::vector<std::vector<ValueId>> candidates = overwritable(time);
    std::unordered_set<ValueId> overwritten;
    for (std::size_t output = 0; output < task.outputs.size(); ++output) {
      const ValueId value = task.outputs[output];
      std::vector<ValueId> spent = candidates[output];
      std::erase_if(spent, [&](ValueId input) { return overwritten.contains(input); });
      const auto in_arena = std::ranges::find(spent, Kind::arena, [&](ValueId input) { return places_[input].kind; });
      if (const auto variable = variables_.find(value);
          variable != variables_.end() && is_free(variable->second, time, spent)) {
        places_[value] = {Kind::variable, variable->second};
      } else if (const auto result = results_.find(value); result != results_.end()) {
        places_[value] = {Kind::result, result->second};
      } else if (in_arena != spent.end()) {
        places_[value] = places_[*in_arena];
        blocks_[places_[value].index].last = last_task(value, time);
        overwritten.insert(*in_arena);
      } else {
        add_block(value, time);
      }
    }
    if (task.scratch != no_value) add_block(task.scratch, time);
  }

  /// By output, the inputs that end with this task, and whose memory the kernel lets that output take.
  std::vector<std::vector<ValueId>> overwritable(std::size_t time) const {
    const Task& task = plan_.tasks[time];
    std::vector<ValueId> sorted = task.inputs;
    std::ranges::sort(sorted);
    std::vector<std::vector<ValueId>> found(task.outputs.size());
    for (const auto [output, position] : task.kernel->overwrites) {
      const ValueId input = task.inputs[position];
      if (output < found.size() && ends_[input] == time + 1 &&
          plan_.sizes[input] == plan_.sizes[task.outputs[output]] &&
          std::ranges::equal_range(sorted, input).size() == 1) {
        found[output].push_back(input);
      }
    }
    return found;
  }

  bool is_free(std::size_t variable, std::size_t time, const std::vector<ValueId>& spent) const {
    const ValueId first = graph_.variables[variable].first;
    return time >= safe_from_ && (first == no_value || ends_[first] <= time || std::ranges::count(spent, first) != 0);
  }

  std::size_t last_task(ValueId value, std::size_t time) const { return std::max(ends_[value], time + 1) - 1; }

  void add_block(ValueId value, std::size_t time) {
    places_[value] = {Kind::arena, blocks_.size()};
    blocks_.push_back({plan_.sizes[value], time, last_task(value, time)});
  }

  Plan& plan_;
  const Graph& graph_;
  /// Until the end of `run`, an index into the arena is one into `blocks_`.
  std::vector<Place>& places_;
  /// By value, the first task that no longer needs it.
  std::vector<std::size_t> ends_;
  /// No task from this one on can throw.
  std::size_t safe_from_ = 0;
  /// The first variable that ends as a value, and the first result that it is.
  std::unordered_map<ValueId, std::size_t> variables_;
  std::unordered_map<ValueId, std::size_t> results_;
  std::vector<Block> blocks_;
};

}  // namespace

Plan plan_memory(Plan plan) {
  MemoryPlanner(plan).run();
  return plan;
}

}  // namespace lockstep::detail
