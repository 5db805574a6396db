#include "sides/program/plan.hpp"

#include <algorithm>

#include "lockstep/detail/checkpoint.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::parity {

using detail::printable;
using detail::text;

Plan::Plan(const Scenario& scenario, const CheckOptions& options)
    : scenario_(scenario.name),
      options_(scenario.options),
      checkpoint_path_(options.checkpoint),
      seed_(options.seed),
      steps_(options.steps.value_or(scenario.steps)),
      renames_(options.rename.begin(), options.rename.end()) {
  if (steps_ < 1) throw Error(text("the number of steps must be at least 1, not ", steps_));
  for (const auto& [from, to] : renames_) {
    if (from.empty() || to.empty())
      throw Error(text("a rename needs two paths, not \"", printable(from), "\" and \"", printable(to), '"'));
  }
  for (const auto& [name, value] : options.set) options_.parse(name, value);
  if (!checkpoint_path_.empty()) {
    checkpoint_ = read_checkpoint(checkpoint_path_);
    seed_ = checkpoint_->seed;
    if (checkpoint_->averaged)
      throw Error(
          text(printable(checkpoint_path_.string()), ": it holds averaged weights, from which training cannot go on"));
    if (checkpoint_->step > std::int64_t{1} << 60)
      throw Error(text(printable(checkpoint_path_.string()), ": its step is too large"));
  }
  if (scenario.data) data_ = scenario.data({options_, seed_, options.data});
  if (!data_.batch) throw Error(text("the scenario ", scenario.name, " has no data"));
}

void Plan::prepare(Model& model) const {
  if (!checkpoint_) return;
  try {
    model.set_state(checkpoint_->state);
  } catch (const Error& error) {
    throw Error(text(printable(checkpoint_path_.string()), ": ", error.what()));
  }
}

void Plan::require_loaded(const Model& model, bool last) const {
  if (!checkpoint_) return;
  const Named waiting = model.waiting_state();
  // A layer may yet be made in a later step, unless the checkpoint is plainly another model's.
  if (waiting.empty() || (!last && 2 * waiting.size() <= checkpoint_->state.size())) return;
  std::vector<std::string_view> names;
  for (const auto& [name, tensor] : waiting) names.emplace_back(name);
  throw Error(text(printable(checkpoint_path_.string()), ": the program has no variable for ",
                   printable(detail::list_some(names), 400)));
}

void Plan::note_lacking(const Model& model, std::vector<Note>& notes) const {
  if (!checkpoint_) return;
  const Variables variables = model.variables();
  std::vector<std::string> lacking;
  for (const Variable& variable : variables) {
    if (!checkpoint_->state.contains(variable.name())) lacking.emplace_back(variable.name());
  }
  if (!lacking.empty()) notes.emplace_back(note::CheckpointLacks{lacking});
}

void Plan::refuse_other_shapes(Model& spare) const {
  const auto misshapen = [&](const Variable& variable) {
    const Tensor* stored = checkpoint_->state.find(variable.name());
    return stored != nullptr && stored->shape() != variable.type().shape;
  };
  if (std::ranges::any_of(spare.variables(), misshapen)) detail::restore(*checkpoint_, checkpoint_path_, spare);
}

void Plan::describe(Report& report) const {
  report.scenario = scenario_;
  report.options = options_;
  report.data = data_.description;
  report.threads = thread_count();
}

}  // namespace lockstep::parity
