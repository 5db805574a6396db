#include "sides/program/program_run.hpp"

#include <algorithm>
#include <chrono>

#include "lockstep/detail/files.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/program/logger.hpp"
#include "sides/program/non_finite.hpp"
#include "sides/program/unroll.hpp"
#include "sides/ranks/job.hpp"
#include "sides/record/record.hpp"

namespace lockstep::parity {
namespace {

using detail::text;
using Kind = Node::Kind;

constexpr std::size_t most_times = 1001;

/// Scalars are losses. Other results can be compared only between the two modes of one program.
Key result_key(const detail::StepResult& result, std::size_t index, const std::string& step) {
  const std::string& given = result.layout->names[index];
  if (result.tensors[index].count() == 1) return key_of(text(Group::loss, '/', given.empty() ? "loss" : given));
  return {Group::result, text(step, '/', given.empty() ? std::to_string(index) : given)};
}

std::string_view outermost_frozen(const Module* module) {
  while (module->parent() != nullptr && module->parent()->parent() != nullptr && module->parent()->frozen()) {
    module = module->parent();
  }
  return module->path();
}

}  // namespace

ProgramRun::ProgramRun(const ProgramFactory& factory, const Plan& plan, const ProgramOptions& options)
    : plan_(plan), setup_(plan.setup_for(options.side)), lean_(options.lean), variables_(plan.renames(), setup_.seed) {
  const DefaultDType dtype(setup_.dtype);
  if (factory) program_ = factory(setup_);
  if (program_ == nullptr) throw Error("the scenario has no program to run");
  variables_.meet_all(program_->model);
  plan.prepare(program_->model);
}

std::optional<Turn> ProgramRun::step(const Cue& cue) {
  const Turn* other = cue.other;
  Turn turn{.step = other != nullptr ? other->step : plan_.first_step() + turns_, .precision = {setup_.dtype}};
  turn.batch = other != nullptr ? other->batch : plan_.batch(turn.step);
  turn.replayer = &replayer_;
  turn.make_trace = [this](const Turn& own) { return own_trace(own); };
  if (cue.take_gradients) turn.given_gradients = only(other->after, Group::grad);
  if (cue.take_state) variables_.adopt(other->counters);
  variables_.adopt(cue.take_state ? shared_state(other->before) : std::exchange(free_state_, {}));
  const bool follows_record = other != nullptr && !other->record.empty();
  followed_ = cue.take_gradients && !follows_record;
  try {
    train(turn, lean_ && cue.same_state);
  } catch (const Error& error) {
    if (!follows_record) throw;
    throw Error(
        text(detail::printable(other->record), ": its step ", turn.step, " does not fit the program: ", error.what()));
  }
  if (follows_record) relate_to_record(turn, *other);
  watch_statistics(*log_->log, turn.step);
  if (++turns_ == 1 && other == nullptr) plan_.note_lacking(model(), notes_);
  if (other == nullptr) plan_.require_loaded(model(), turns_ == plan_.steps());
  return turn;
}

void ProgramRun::relate_to_record(Turn& turn, const Turn& recorded) {
  if (turns_ == 0) {
    conditions_ = conditions_of(plan_.scenario(), setup_, fingerprint(turn));
    lacks_optimizer_state_ =
        turn.step > 1 && only(recorded.before, Group::opt).empty() && !only(turn.after, Group::opt).empty();
    if (lacks_optimizer_state_) notes_.emplace_back(note::Hint::no_optimizer_state);
  }
  turn.conditions = conditions_;
  for (const auto& [key, value] : lacks_optimizer_state_ ? turn.after : Values()) {
    if (key.group == Group::param || key.group == Group::opt) turn.incomparable.insert(key);
  }
}

void ProgramRun::train(Turn& turn, bool lean) {
  const Alone alone;
  train_on(turn.batch, turn, lean);
}

void ProgramRun::train_on(const Named& batch, Turn& turn, bool lean) {
  log_.reset();
  variables_.forget_abandoned();
  variables_.take_newcomers();
  taps_.begin_turn(turn.given_gradients, setup_.dtype);
  turn.before = variables_.snapshot(lean);
  Named converted;
  for (const auto& [name, tensor] : batch) converted.set(name, in_dtype(tensor, setup_.dtype));
  {
    const DefaultDType dtype(setup_.dtype);
    const UseKernels kernels(setup_.kernels);
    const UseMatmulPrecision precision(setup_.matmul_precision);
    Logger host(variables_, taps_);
    const detail::Override<Logger*> hosting(host_, &host);
    const detail::Observing observing(this);
    for (const auto& [name, tensor] : converted)
      host.add({.kind = Kind::data, .key = Key{Group::input, name}, .data = tensor}, {}, {&tensor, 1});
    const auto start = std::chrono::steady_clock::now();
    program_->train(converted);
    milliseconds_.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    if (milliseconds_.size() > most_times) milliseconds_.pop_front();
    log_ = {host.log()};
  }
  variables_.meet_all(program_->model);
  turn.before.merge(variables_.take_newcomers());
  turn.after = variables_.snapshot();
  turn.after.merge(taps_.end_turn());
  turn.after.merge(std::exchange(returned_, {}));
  for (const auto& [key, entry] : variables_.entries()) {
    log_->variables.push_back(entry.info);
    const Module* owner = detail::state_of(entry.variable).owner;
    if (key.group == Group::param && owner != nullptr && owner->frozen())
      log_->frozen.emplace(key, Place{variables_.path_for(outermost_frozen(owner)), source_of(owner->frozen_at())});
  }
  // First values are drawn by name, so a renamed layer cannot have the other side's.
  for (const auto& [key, own] : variables_.take_replaced()) {
    if (is_renamed(key.path, plan_.renames())) {
      replaced_by_rename_.insert(key);
    } else if (is_shared_state(key)) {
      turn.replaced.emplace(key, own);
    }
  }
}

void ProgramRun::before_call(const detail::ObservedCall& /*call*/) {
  ran_host_code_ = false;
  taps_.begin_call();
}

ProgramRun::Note ProgramRun::around_host_code(std::span<const Tensor> arguments,
                                              const std::function<const detail::StepResult&()>& run) {
  ran_host_code_ = true;
  Logger logger(variables_, taps_, longest_log_);
  logger.add({.kind = Kind::argument}, {}, arguments);
  for (const Tensor& result : run().tensors) {
    const Value value = logger.value_of(result);
    logger.log()->results.push_back(value);
  }
  longest_log_ = std::max(longest_log_, logger.log()->nodes.size());
  return logger.log();
}

void ProgramRun::after_call(const detail::ObservedCall& call, const detail::StepResult& result, const Note& note) {
  std::vector<int> rounds = taps_.end_call();
  auto log = std::static_pointer_cast<const Log>(note);
  if (!log->loops.empty()) log = unrolled_as_run(log, std::move(rounds));
  const detail::CalledFrom at_step({call.line, ""});
  host_->add(
      {.kind = Kind::step, .payload = log, .step_name = detail::intern(call.options.name), .reused = !ran_host_code_},
      call.arguments, result.tensors);
  for (std::size_t index = 0; index < result.tensors.size(); ++index) {
    Key key = renamed(result_key(result, index, call.options.name), plan_.renames());
    while (!returned_.emplace(key, result.tensors[index]).second) ++key.occurrence;
    host_->add({.kind = Kind::result, .key = key}, {&result.tensors[index], 1}, {});
  }
}

void ProgramRun::watch_statistics(const Log& log, std::int64_t step) {
  for (const Node& node : log.nodes) {
    if (node.kind == Kind::step) watch_statistics(logged_step(node), step);
    if (node.variable == nullptr || node.variable->key.group != Group::state) continue;
    const std::string_view layer = node.variable->layer;
    if (node.kind == Kind::write) statistics_[layer].reset();
    if (node.kind != Kind::read || statistics_.contains(layer)) continue;
    int call = node.call;
    while (call != none && log.calls[call].parent != none &&
           log.calls[log.calls[call].parent].phase == log.calls[call].phase) {
      call = log.calls[call].parent;
    }
    statistics_[layer] = {.kind = HealthKind::stale_statistics,
                          .key = node.variable->key,
                          .step = step,
                          .layers = {std::string(layer)},
                          .source = call == none ? node.place.source : log.calls[call].source};
  }
}

std::optional<NonFiniteOrigin> ProgramRun::origin_of_non_finite(const Turn& turn, const Key& key) {
  try {
    return turn.replayer == nullptr ? std::nullopt : trace_non_finite(turn, key);
  } catch (const Error& error) {
    notes_.emplace_back(note::ReplayFailed{error.what()});
    return std::nullopt;
  }
}

Values ProgramRun::free_results(const Turn& turn, bool is_identical) {
  if (!followed_ || (free_state_.empty() && is_identical)) return turn.after;
  Values results = turn.after;
  try {
    for (const auto& [key, own] : turn.replaced) free_state_.insert_or_assign(key, own);
    results = replayer_.replay(starting_from(turn.trace(), std::exchange(free_state_, {})), {.whole = true});
  } catch (const Error& error) {
    detail::log_info(text("the curves of a side follow the other's state: ", error.what()));
  }
  free_state_ = shared_state(results);
  return results;
}

void ProgramRun::finish(Which side, Observations& observations) {
  observations.notes.insert(observations.notes.end(), notes_.begin(), notes_.end());
  if (!replaced_by_rename_.empty()) observations.notes.emplace_back(note::Replaced{side, replaced_by_rename_});
  for (const auto& [layer, symptom] : statistics_) {
    if (symptom) observations.symptoms.emplace_back(*symptom).side = side;
  }
}

std::uint64_t ProgramRun::fingerprint(const Turn& turn) const { return parity::fingerprint(own_trace(turn)); }

SideSummary ProgramRun::summary() const {
  SideSummary side{.description = text(setup_.mode, ' ', setup_.dtype,
                                       setup_.matmul_precision == MatmulPrecision::bf16 ? " with bf16 products" : "",
                                       setup_.kernels == Kernels::onednn ? " on oneDNN" : "",
                                       rank_count() > 1 ? " in one process" : "")};
  std::vector<double> times(milliseconds_.begin(), milliseconds_.end());
  std::ranges::sort(times);
  if (!times.empty()) side.step_ms = times[(times.size() - 1) / 2];
  return side;
}

}  // namespace lockstep::parity
