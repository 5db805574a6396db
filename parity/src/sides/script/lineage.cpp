#include "sides/script/lineage.hpp"

#include <algorithm>
#include <ranges>

namespace lockstep::parity::script {
namespace {

/// What the trace says of each value of a turn, as it ran.
class Descent {
 public:
  /// `gone` has the values of the last turn that may have a successor.
  Descent(const Step& step, const std::map<Value, Reference>& gone) : trace_(step.trace), nodes_(trace_.nodes.size()) {
    std::vector<Value> trained;
    trained.reserve(step.losses.size());
    for (const Loss& loss : step.losses) trained.push_back(loss.root);
    const std::vector<bool> in_forward_pass = ancestors_of(trace_, trained);
    for (const StateTensor& tensor : step.state) {
      if (tensor.is_parameter && !tensor.frozen && (tensor.gradient || step.is_tail())) weights_.insert(tensor.after);
      if (!tensor.gradient) continue;
      weights_.insert(tensor.before);
      trained.push_back(tensor.after);
    }
    find_feeding(trained);
    for (int index = 0; index < trace_.size(); ++index) {
      if (gone.contains({index})) nodes_[index].predecessor = {index};
      inherit(index, in_forward_pass[index]);
    }
  }

  bool feeds(Value value) const { return feeding_.contains(value); }
  bool is_average(Value value) const { return nodes_[value.node].of_weights && !nodes_[value.node].of_batch; }

  std::optional<Value> predecessor(Value value) const {
    if (payload_of(trace_[value.node]).outputs.size() == 1) return nodes_[value.node].predecessor;
    // An op that writes several tensors gives them in the order in which it takes them.
    const auto is_like = [&](const Shape& shape) { return shape == shape_of(trace_, value); };
    const std::vector<Shape>& outputs = payload_of(trace_[value.node]).outputs;
    auto later = std::count_if(outputs.begin() + value.output + 1, outputs.end(), is_like);
    for (const Value input : std::views::reverse(trace_[value.node].inputs)) {
      if (is_like(shape_of(trace_, input)) && later-- == 0) return predecessor(input);
    }
    return std::nullopt;
  }

 private:
  struct Inherited {
    std::optional<Value> predecessor;
    bool of_weights = false;
    bool of_batch = false;
  };

  /// Batch norm takes its statistics only to hand them on, and its backward op is given them for nothing.
  void find_feeding(const std::vector<Value>& trained) {
    std::vector<bool> reached(trace_.nodes.size());
    for (const Value value : trained) reached[value.node] = true;
    for (int index = trace_.size() - 1; index >= 0; --index) {
      if (!reached[index] || site_of(trace_[index]).stage == Stage::backward) continue;
      const Site& site = site_of(trace_[index]);
      const std::vector<Shape>& outputs = payload_of(trace_[index]).outputs;
      for (const Value input : trace_[index].inputs) {
        const Shape& shape = shape_of(trace_, input);
        if (site.training != false && shape != outputs[0] && std::ranges::count(outputs, shape) > 0) continue;
        reached[input.node] = true;
        feeding_.insert(input);
      }
    }
  }

  void inherit(int index, bool in_forward_pass) {
    Inherited& own = nodes_[index];
    for (const Value input : trace_[index].inputs) {
      const bool is_weight = weights_.contains(input);
      own.of_weights = own.of_weights || is_weight || nodes_[input.node].of_weights;
      own.of_batch = own.of_batch || (!is_weight && nodes_[input.node].of_batch);
      if (!own.predecessor && !is_weight && shape_of(trace_, input).count() == trace_[index].shape.count())
        own.predecessor = predecessor(input);
    }
    // No loss shows the forward pass of a step that was stopped, or of validation.
    const Site& site = site_of(trace_[index]);
    const bool in_layer = site.layer != nullptr && site.stage == Stage::forward;
    own.of_batch = own.of_batch || ((in_forward_pass || in_layer) && own.of_weights) || site.stage == Stage::backward;
  }

  const Trace& trace_;
  std::vector<Inherited> nodes_;
  std::set<Value> weights_;
  std::set<Value> feeding_;
};

std::map<Value, Reference> references_of(const Step& step) {
  std::map<Value, Reference> references;
  for (const auto& [reference, value] : step.alive) references.emplace(value, reference);
  return references;
}

}  // namespace

/// No op writes a tensor that is given the value of another, or data from a file.
void Lineages::note_replaced(Steps& steps) {
  const Step& step = steps.as_run;
  const std::map<Value, Reference> references = references_of(step);
  std::map<std::string, Reference> values;
  for (std::size_t place = 0; place < step.state.size(); ++place) {
    const StateTensor& tensor = step.state[place];
    const auto now = references.find(tensor.after);
    if (now != references.end()) values.emplace(tensor.name, now->second);
    const auto before = values_.find(tensor.name);
    if (before != values_.end() && (now == references.end() || now->second != before->second))
      steps.exact.state[place].changed = steps.as_run.state[place].changed = true;
  }
  values_ = std::move(values);
}

void Lineages::find_masters(Step& as_run) {
  const std::map<Value, Reference> references = references_of(as_run);
  const auto only_copies = [&](const Node& node) {
    return node.op && (node.op->name == copy_op || payload_of(node).is_view) && node.inputs.size() == 1;
  };
  for (StateTensor& tensor : as_run.state) {
    if (!tensor.gradient) continue;
    std::optional<Reference> master;
    for (Value value = tensor.after; !master && only_copies(as_run.trace[value.node]);) {
      value = as_run.trace[value.node].inputs[0];
      if (references.contains(value)) master = references.at(value);
    }
    // A copy that the next update does not start from carries nothing on. The first update cannot show that yet.
    const auto [known, is_first] = masters_.try_emplace(tensor.name);
    const std::optional<Reference> last = std::exchange(known->second, master);
    if (master && (is_first || (last && as_run.carried.contains(*last) && !as_run.alive.contains(*last))))
      tensor.lineage.master = as_run.alive.at(*master);
  }
}

void Lineages::follow(Steps& steps) {
  note_replaced(steps);
  const Step& step = steps.as_run;
  std::map<Value, Reference> gone;
  for (const auto& [reference, value] : step.carried) {
    const auto known = known_.find(reference);
    if (known != known_.end() && !known->second.is_training && !step.alive.contains(reference))
      gone.emplace(value, reference);
  }
  // An average may begin as a copy that no op has made, as from a file.
  for (const auto& [reference, value] : step.entered) {
    if (!step.alive.contains(reference)) gone.emplace(value, reference);
  }
  const Descent descent(step, gone);
  std::map<Value, std::size_t> state;
  std::set<Value> training;
  for (std::size_t place = 0; place < step.state.size(); ++place) {
    const StateTensor& tensor = step.state[place];
    state.emplace(tensor.after, place);
    if (tensor.gradient) training.insert({tensor.after, *tensor.gradient});
    for (const auto& [name, slot] : tensor.slots) {
      if (!descent.is_average(slot)) training.insert(slot);
    }
    if (descent.feeds(tensor.after)) feeding_.insert(tensor.name);
  }

  std::map<Reference, Known> known;
  for (const auto& [reference, value] : step.alive) {
    const Site& site = site_of(step.trace[value.node]);
    const bool is_gradient = site.stage == Stage::backward || site.stage == Stage::accumulate;
    const auto old = known_.find(reference);
    Known& own = known[reference] = old != known_.end() ? old->second : Known{false, false, innermost(site.lines)};
    own.is_training = own.is_training || is_gradient || training.contains(value);
    own.feeds = own.feeds || descent.feeds(value);
    const std::optional<Value> predecessor = descent.predecessor(value);
    if (own.is_training || !predecessor) continue;

    const Reference& earlier = gone.at(*predecessor);
    const bool is_carried = step.carried.contains(earlier);
    if (!is_carried && (!descent.is_average(value) || descent.feeds(*predecessor) || known_.empty())) continue;
    const Known before = is_carried ? known_.at(earlier) : Known();
    own.feeds = own.feeds || before.feeds || descent.feeds(*predecessor);
    for (Step* form : {&steps.exact, &steps.as_run}) {
      StateTensor& tensor = state.contains(value)
                                ? form->state[state.at(value)]
                                : form->kept.emplace_back(StateTensor{.name = to_string(own.written_at),
                                                                      .changed = true,
                                                                      .after = form->alive.at(reference),
                                                                      .rank = std::get<0>(reference)});
      tensor.lineage = {(is_carried ? form->carried : form->entered).at(earlier), own.feeds, descent.is_average(value),
                        before.written_at == own.written_at};
      if (own.feeds && state.contains(value)) feeding_.insert(tensor.name);
    }
  }
  known_ = std::move(known);
  find_masters(steps.as_run);
  for (Step* form : {&steps.exact, &steps.as_run}) {
    for (StateTensor& tensor : form->state) tensor.lineage.feeds = feeding_.contains(tensor.name);
  }
}

}  // namespace lockstep::parity::script
