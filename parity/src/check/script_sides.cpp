#include "check/script_sides.hpp"

#include "diagnosis/script/growth.hpp"
#include "diagnosis/script/search.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"
#include "pairing/drift.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity::script {

ScriptSides::Plan ScriptSides::Plan::for_rerun(std::int64_t most_turns, bool looks_for_cause) const {
  Plan plan = *this;
  std::tie(plan.turns, plan.goes_on, plan.explains, plan.watch) =
      std::tuple(most_turns, false, looks_for_cause, WatchLimits());
  return plan;
}

ScriptSides::ScriptSides(Script& left, Script& right, Plan plan)
    : left_(left),
      right_(right),
      plan_(std::move(plan)),
      inspection_({&left_, &right_}, [this](const Key& key) { return matches(plan_.ignore, key); }) {}

bool ScriptSides::has_enough(const Script& script) const {
  return script.updates().has_enough(plan_.steps, script.turns());
}

bool ScriptSides::reach_late_turn() {
  const auto next = plan_.late.upper_bound(right_.turns());
  if (next == plan_.late.end()) return false;
  has_resumed_ = right_.turns() + 1 < *next;
  for (const Which side : both_sides) {
    while (scripts_[side]->turns() + 1 < *next) {
      if (!scripts_[side]->watch({.watch = *next - 1 - scripts_[side]->turns()})) return false;
    }
  }
  if (has_resumed_) matcher_.resume();
  return true;
}

PairedTurns ScriptSides::ending(Which ended, std::int64_t step) {
  is_over_ = true;
  ended_ = ended;
  notes_.push_back({ScriptNote::Kind::ended, ended, "", {}, step - 1});
  const Turn turn{.step = step + left_.setup().skip, .precision = {DType::f64}, .shadow = ShadowFacts()};
  return {{turn, turn}};
}

std::optional<PairedTurns> ScriptSides::next_outputs(bool together) {
  const auto step = outputs_->results.upper_bound(output_step_);
  if (together && step == outputs_->results.end() && outputs_->ended && !outputs_->first_doubt)
    return ending(outputs_->ended->first, outputs_->ended->second);
  if (!together || step == outputs_->results.end()) return std::nullopt;
  output_step_ = step->first;
  return PairedTurns{matcher_.match(step->first, step->second)};
}

std::optional<PairedTurns> ScriptSides::advance(bool together) {
  if (together ? plan_.turns > 0 && agreed_ >= plan_.turns : !plan_.goes_on) return std::nullopt;
  if (outputs_) return next_outputs(together);
  if (!plan_.late.empty() && !reach_late_turn()) return std::nullopt;
  // The left may have taken its first turn in an earlier check.
  is_over_ = plan_.late.empty() && right_.turns() > 0 && (has_enough(left_) || has_enough(right_));
  if (is_over_ && !together) return std::nullopt;
  Both<bool> goes_on{};
  // The side that skips more writes what the other resumes from.
  const Which first = right_.setup().skip > left_.setup().skip ? Which::right : Which::left;
  for (const Which side : {first, opposite(first)}) goes_on[side] = scripts_[side]->advance(is_over_);
  const auto has_stepped = [&](Which side) { return goes_on[side] && !scripts_[side]->step().is_tail(); };
  for (const Which side : both_sides) {
    // A command may run one script after another.
    while (goes_on[side] && !has_stepped(side) && has_stepped(opposite(side)))
      goes_on[side] = scripts_[side]->advance();
  }
  has_ended_ = !goes_on.left && !goes_on.right;
  if (goes_on.left && goes_on.right) return pair_turns();
  if (!has_stepped(Which::left) && !has_stepped(Which::right)) return std::nullopt;
  return ending(goes_on.left ? Which::right : Which::left,
                scripts_[goes_on.left ? Which::left : Which::right]->turns());
}

std::optional<PairedTurns> ScriptSides::pair_turns() {
  has_ended_ = left_.step().ended && right_.step().ended;
  if (left_.step().predicts() != right_.step().predicts()) {
    const Which idle = left_.step().predicts() ? Which::left : Which::right;
    throw Error(detail::text(scripts_[idle]->setup().name,
                             " took no step, where the other side trains: no optimizer that it made has updated, or "
                             "without one no parameter has changed"));
  }
  if (left_.step().predicts()) {
    outputs_ = pair_outputs(scripts_);
    if (outputs_->results.empty() && outputs_->first_doubt) throw UntracedOutputs{*outputs_->first_doubt};
    if (outputs_->results.empty())
      throw Error("nothing to compare: neither side trains, and their outputs have no shape in common");
    return next_outputs(true);
  }
  if (std::exchange(has_resumed_, false) && plan_.drifted.contains(right_.turns() + (right_.step().is_tail() ? 1 : 0)))
    has_shared_all_ = share_drifted_state(left_, right_, plan_.names);
  if (!left_.step().is_tail()) watch_.note_judged();
  return PairedTurns{matcher_.match()};
}

std::optional<PairedTurns> ScriptSides::next(bool together) {
  const std::int64_t taken = right_.turns();
  try {
    std::optional<PairedTurns> turns = is_over_ ? std::nullopt : advance(together);
    if (turns) return turns;
    is_over_ = true;
    // Only a shadow can take the other side's batches and draws.
    return ended_ || has_ended_ || outputs_ || matcher_.port() || matcher_.shares_draws() ? std::nullopt
                                                                                          : watch_.next(together);
  } catch (const Interrupted&) {
    if (taken == 0) throw;
    interrupted_ = true;
  } catch (const Error& error) {
    // A run that has diverged may well crash later, and the report of the divergence is worth more.
    if (together && watched().novel.empty()) throw;
    notes_.push_back({ScriptNote::Kind::failed, Which::left, error.what(), {}, taken});
    if (together) failure_ = error;
  }
  return std::nullopt;
}

void ScriptSides::note_extent(Report& report) const {
  report.watched_steps = watched().steps;
  report.cut_short = !has_ended_ && !watched().has_ended;
  if (!outputs_) return;
  report.steps = report.judged_steps = 0;
  for (const Which side : both_sides) {
    std::set<std::int64_t> traced;
    for (const Output& output : scripts_[side]->step().outputs) {
      report.steps = std::max(report.steps, output.step);
      if (output.value) traced.insert(output.step);
    }
    if (!traced.empty()) report.judged_steps = std::max(report.judged_steps, *traced.rbegin() - *traced.begin() + 1);
  }
  report.watched_steps = report.steps - report.judged_steps;
}

SideSummary ScriptSides::summary(Which side) const {
  const Script& script = *scripts_[side];
  return {detail::text(script.setup().name, script.setup().compile ? "" : " without compilation", " (",
                       script.step().framework, ')')};
}

FlowOrder ScriptSides::order(Which side, const Turn& /*turn*/) const {
  return ended_ ? FlowOrder() : matcher_.order(side);
}

/// The curves show the real losses. Those of a split batch are added up, and those of ranks averaged.
Values ScriptSides::curves(Which side, const Turn& turn, const Comparison& /*comparison*/) {
  if (!turn.shadow) return turn.after;
  Values values;
  if (ended_ == side) return values;
  const Script& script = *scripts_[side];
  std::set<const Update*> optimizers;
  for (const Result& result : ended_ ? std::vector<Result>() : matcher_.results()) {
    const StateTensor* tensor = result.tensors[side];
    if (tensor != nullptr && result.key.group == Group::param && tensor->update != nullptr &&
        optimizers.insert(tensor->update.get()).second)
      add_settings(tensor->settings, static_cast<int>(optimizers.size()), values);
    if (result.key.group != Group::state || tensor == nullptr || tensor->layer == nullptr) continue;
    const Sketch& sketch = script.sketch(tensor->after);
    values.emplace(result.key, scalar(sketch.sum / static_cast<double>(sketch.shape.count()), DType::f64));
  }
  const std::vector<double>& losses = script.digest().losses;
  std::vector<double> shown;
  // A port's real run has had other batches than its shadow.
  for (const Loss& loss : script.step().losses) shown.push_back(loss.real);
  add_losses(matcher_.port() ? shown : losses,
             !ended_ && losses.size() != scripts_[opposite(side)]->digest().losses.size(), values);
  return values;
}

std::optional<NonFiniteOrigin> ScriptSides::origin_of_non_finite(Which side, const Turn& turn, const Key& key) {
  if (turn.replayer == nullptr) return std::nullopt;
  const std::vector<Summary> summaries = scripts_[side]->shadow().summarise(turn.trace()).summaries;
  const int found = first_non_finite(turn.trace(), summaries, key);
  if (found == none) return std::nullopt;
  const Node& node = turn.trace()[found];
  const Site& site = site_of(node);
  const std::string_view name = site.function.empty() && node.op ? node.op->name : site.function;
  return NonFiniteOrigin{.place = {site.layer != nullptr ? detail::intern(site.layer->path) : "", innermost(site.lines),
                                   name, site.library},
                         .is_constant = node.inputs.empty(),
                         .is_nan = summaries[found].has_nan};
}

void ScriptSides::inspect(Tolerance& tolerance, Comparison& comparison, bool /*has_diverged*/, Diagnosis& diagnosis) {
  if (ended_) {
    comparison.condemn(outputs_ ? Key{Group::output, "further"} : Key{Group::loss, "loss"},
                       {ended_ == Which::left ? Remark::Kind::only_right : Remark::Kind::only_left});
    return;
  }
  // All outputs are of one turn.
  if (!std::exchange(is_inspected_, outputs_.has_value())) inspection_.inspect(tolerance.step(), comparison, diagnosis);
  if (comparison.diverged()) return;
  ++agreed_;
  if (!outputs_) matcher_.share_equal_state(comparison);
}

void ScriptSides::explain_outputs(const Comparison& comparison, Diagnosis& diagnosis) const {
  for (const Result& result : matcher_.results()) {
    const Gap* gap = comparison.find(result.key);
    if (gap == nullptr || !gap->diverged() || gap->remark.kind != Remark::Kind::distance) continue;
    ScriptNote first{ScriptNote::Kind::first_output};
    for (const Which side : both_sides) {
      first.names.push_back(to_string(result.lines[side]));
      first.numbers.insert(first.numbers.end(), {static_cast<double>(result.places[side].first),
                                                 static_cast<double>(result.places[side].second)});
    }
    diagnosis.notes.emplace_back(std::move(first));
    const double apart = excess_of(gap->rms, gap->magnitude);
    // The layers' first calls have led only to the first outputs.
    diagnosis.notes.emplace_back(agreed_ == 0 ? growth_of_difference({{&left_, &right_}, matcher_.results()}, apart)
                                              : ScriptNote{.kind = ScriptNote::Kind::output_gap, .numbers = {apart}});
    return;
  }
}

void ScriptSides::explain(Tolerance& tolerance, const Comparison& comparison, Diagnosis& diagnosis) {
  has_diverged_ = true;
  if (outputs_ && !ended_ && plan_.explains) explain_outputs(comparison, diagnosis);
  const std::optional<Port>& port = matcher_.port();
  if (!ended_ && plan_.explains)
    find_causes({{&left_, &right_}, matcher_.results(), port ? std::optional(port->original()) : std::nullopt},
                tolerance, diagnosis);
}

void ScriptSides::finish(Which side, Diagnosis& diagnosis) {
  using Kind = ScriptNote::Kind;
  const auto note = [&](bool holds, const ScriptNote& what) {
    if (holds) diagnosis.notes.emplace_back(what);
  };
  const Matcher::Concessions& conceded = matcher_.concessions();
  for (const ScriptNote& each : notes_) note(true, each);
  note(matcher_.port() && matcher_.port()->original() != side, {Kind::shared_start, side});
  note(matcher_.shares_draws(), {Kind::other_generators});
  note(conceded.losses_apart, {Kind::losses_apart});
  note(conceded.losses_scaled, {Kind::losses_scaled});
  note(conceded.by_hand, {Kind::by_hand});
  note(conceded.regrouped, {Kind::regrouped});
  const std::set<std::string>& uncompared = conceded.uncompared[side];
  note(!uncompared.empty() && !has_diverged_,
       {.kind = Kind::uncompared, .side = side, .names = {uncompared.begin(), uncompared.end()}});
  note(watched().failure.has_value(), watched().failure.value_or(ScriptNote()));
  if (outputs_ && !has_diverged_) {
    ScriptNote alone{Kind::uncompared_outputs, side};
    for (const Source& line : outputs_->uncompared[side]) alone.names.push_back(to_string(line));
    note(!alone.names.empty(), alone);
    note(outputs_->tie.has_value(), {.kind = Kind::tie, .number = outputs_->tie.value_or(0)});
    note(!has_ended_, {Kind::only_predicts});
  }
  inspection_.finish(side, diagnosis);
}

}  // namespace lockstep::parity::script
