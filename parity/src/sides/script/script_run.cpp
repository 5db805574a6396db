#include "sides/script/script_run.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/script/describe.hpp"
#include "sides/script/differences.hpp"
#include "sides/script/split_batch.hpp"

namespace lockstep::parity::script {
namespace {

using NoteKind = ScriptNote::Kind;

/// One optimizer may make this many times the updates that are asked for, while another catches up.
constexpr std::int64_t patience = 10;
/// How many times its noise an op's real result may be from f64.
constexpr double audit_margin = 16;
/// A scalar that is further from its shadow is a count or the like, which a flipped comparison has changed.
constexpr double largest_read_error = 1e-2;
/// In the first step not even 16-bit floats part a loss this far from its shadow.
constexpr double largest_loss_error = 0.1;

Source first_line(const Site& site) { return site.lines.empty() ? Source() : site.lines.front(); }

Tensor value_of(const Script& script, const Result& result, Which side) {
  std::vector<Sketch> sketches;
  for (const Value value : result.values[side]) sketches.push_back(script.sketch(value));
  return result_of(result.key, sketches);
}

bool is_whole_multiple(double one, double other) {
  const double ratio = std::max(std::abs(one / other), std::abs(other / one));
  return ratio > 1.5 && std::abs(ratio - std::round(ratio)) < 1e-6 * ratio;
}

/// Whether a gradient is multiplied by some number between the backward pass and the update, as when a loss's scale is
/// taken out again. Clipping by the norm does not count: its factor comes from the gradients, and would hide any scale.
bool rescales_gradients(const Step& step) {
  std::vector<bool> from_gradient(step.trace.nodes.size());
  for (const Loss& loss : step.losses) {
    for (const Gradient& gradient : loss.gradients) {
      if (gradient.is_leaf && gradient.value) from_gradient[gradient.value->node] = true;
    }
  }
  const std::vector<bool> is_raw = from_gradient;
  const auto is_derived = [&](Value input) -> bool { return from_gradient[input.node]; };
  for (int index = 0; index < step.trace.size(); ++index)
    from_gradient[index] = is_raw[index] || std::ranges::any_of(step.trace[index].inputs, is_derived);
  for (const StateTensor& tensor : step.state) {
    for (int index = tensor.gradient ? tensor.gradient->node : none; index != none && !is_raw[index];) {
      const Node& node = step.trace[index];
      const auto derived = std::ranges::count_if(node.inputs, is_derived);
      if (derived == 1 && site_of(node).stage == Stage::forward && !payload_of(node).is_view) return true;
      const auto next = std::ranges::find_if(
          node.inputs, [&](Value input) { return is_derived(input) && step.trace[input.node].shape == node.shape; });
      index = next == node.inputs.end() ? none : next->node;
    }
  }
  return false;
}

}  // namespace

ScriptPair::ScriptPair(const Launch& left, const Launch& right, std::int64_t steps,
                       std::function<bool(const Source&)> ignored)
    : left_(left), right_(right), steps_(steps), ignored_(std::move(ignored)) {}

bool ScriptPair::is_done(const Script& script) const {
  const auto& optimizers = script.step().optimizers;
  const auto reached = [&](const auto& optimizer) { return optimizer.second >= steps_ + script.launch().skip; };
  return std::ranges::all_of(optimizers, reached) || std::ranges::any_of(optimizers, [&](const auto& optimizer) {
           return optimizer.second >= patience * steps_ + script.launch().skip;
         });
}

std::int64_t ScriptPair::updates() const {
  return updates_.empty() ? 0 : std::min(std::ranges::max(std::views::values(updates_)) - left_.launch().skip, steps_);
}

void ScriptPair::note(const ScriptNote& note) {
  const auto same = [&](const ScriptNote& other) {
    return other.kind == note.kind && other.name == note.name && other.source == note.source;
  };
  if (std::ranges::none_of(notes_, same)) notes_.push_back(note);
}

bool ScriptPair::advance() {
  if (turns_ > 0 && (is_done(left_) || is_done(right_))) return false;
  try {
    const bool left_goes_on = left_.advance();
    // The right is asked even so, to tell whether the two end together.
    if (right_.advance() != left_goes_on)
      note({NoteKind::ended, left_goes_on ? Which::right : Which::left, "", {}, turns_});
    if (!left_goes_on || (!notes_.empty() && notes_.back().kind == NoteKind::ended)) return false;
  } catch (const Interrupted&) {
    if (turns_ == 0) throw;
    interrupted_ = true;
    return false;
  } catch (const Error& error) {
    // A run that has diverged may well crash later, and the report of the divergence is worth more.
    if (!diverged_) throw;
    note({NoteKind::ended, Which::left, error.what(), {}, turns_});
    return false;
  }
  if (++turns_ == 1) port_ = Port::between({&left_, &right_});
  if (port_) {
    port_->share(script(port_->original()), script(opposite(port_->original())));
    note({NoteKind::shared_start, opposite(port_->original())});
  }
  results_ = pair_results({&left_, &right_}, port_.has_value());
  number_steps();
  for (const Which side : both_sides) {
    const Script& own = script(side);
    for (const auto& [value, real] : own.step().reads) {
      const double error = excess_of(std::abs(real - own.sketch(value).sum), std::abs(real));
      if (error < largest_read_error) read_error_ = std::max(read_error_, error);
    }
    for (const Event& event : own.step().events) {
      compiled_ = compiled_ || event.kind == Event::Kind::compiled || event.kind == Event::Kind::uncompiled;
      if (event.kind == Event::Kind::shared_draws) note({NoteKind::shared_draws, side});
      if (event.kind == Event::Kind::uncompiled) note({NoteKind::uncompiled, side, event.op, first_line(*event.site)});
      if (event.kind == Event::Kind::unwatched) note({NoteKind::unwatched, side, event.op, first_line(*event.site)});
    }
    if (own.step().ranks > 1) note({NoteKind::ranks, side, "", {}, own.step().ranks});
    watch_statistics(side);
  }
  if (left_.step().losses.size() != right_.step().losses.size()) {
    note({NoteKind::losses_apart});
  } else if (!incomparable_losses().empty()) {
    note({NoteKind::losses_scaled});
  }
  if (!incomparable_by_hand().empty()) note({NoteKind::by_hand});
  if (!results_.empty() && results_.back().key.path == regrouped_path) note({NoteKind::regrouped});
  return true;
}

void ScriptPair::number_steps() {
  std::map<const Update*, std::int64_t> counts;
  const auto update_of = [](const Result& result) -> const Update* {
    for (const StateTensor* tensor : {result.tensors.left, result.tensors.right}) {
      if (tensor != nullptr && tensor->update != nullptr) return tensor->update.get();
    }
    return nullptr;
  };
  for (const Result& result : results_) {
    if (result.key.group != Group::param || update_of(result) == nullptr) continue;
    std::int64_t& count = counts[update_of(result)];
    count = std::max(count, ++updates_.try_emplace(result.key.path, left_.launch().skip).first->second);
  }
  const auto first = counts.find(left_.step().updates.front().get());
  step_numbers_.clear();
  for (const Result& result : results_) {
    const auto own = counts.find(update_of(result));
    step_numbers_[result.key] = own != counts.end()     ? own->second
                                : first != counts.end() ? first->second
                                                        : turns_ + left_.launch().skip;
  }
}

/// A loss that is split, scaled or taken in another order differs without any effect on training.
std::set<Key> ScriptPair::incomparable_losses() const {
  const std::size_t count = left_.step().losses.size();
  const bool gradients_agree = std::ranges::all_of(results_, [&](const Result& result) {
    if (result.key.group != Group::grad) return true;
    if (result.values.left.empty() || result.values.right.empty()) return false;
    const Tensor ours = value_of(left_, result, Which::left);
    const Tensor theirs = value_of(right_, result, Which::right);
    return ours.shape() == theirs.shape() && distance(ours, theirs).rms <= 1e-5 * root_mean_square(ours) + 1e-12;
  });
  const Both<bool> rescales{rescales_gradients(left_.step()), rescales_gradients(right_.step())};
  std::set<Key> keys;
  for (const Result& result : results_) {
    if (result.key.group != Group::loss) continue;
    bool apart = count != right_.step().losses.size() || left_.step().ranks != right_.step().ranks;
    if (!apart) {
      const double ours = left_.sketch(result.values.left[0]).sum;
      const double theirs = right_.sketch(result.values.right[0]).sum;
      const bool differ = std::abs(ours - theirs) > 1e-5 * std::abs(ours);
      if (!gradients_agree) {
        // The step diverges anyway, and a scale that is taken out again must not be named as a cause.
        apart = differ && rescales.left != rescales.right;
      } else {
        apart = count > 1 ? differ : (rescales.left || rescales.right) && is_whole_multiple(ours, theirs);
      }
    }
    if (apart) keys.insert(result.key);
  }
  return keys;
}

/// An optimizer's gradient is the one after clipping and the like. An update by hand has no such moment, so against an
/// optimizer's it is judged by the weights that it gives. It also ends later, after any average of the weights has
/// moved.
std::set<Key> ScriptPair::incomparable_by_hand() const {
  std::set<Key> keys;
  if (left_.step().updates.front()->type.empty() == right_.step().updates.front()->type.empty()) return keys;
  for (const Result& result : results_) {
    const auto& [ours, theirs] = result.tensors;
    if (ours == nullptr || theirs == nullptr) continue;
    if (result.key.group == Group::param && !ours->gradient && !theirs->gradient) keys.insert(result.key);
    if (result.key.group != Group::grad || !ours->gradient || !theirs->gradient) continue;
    const Tensor& after = left_.sketch(ours->after).values;
    const Tensor& other = right_.sketch(theirs->after).values;
    if (after.shape() == other.shape() &&
        distance(after, other).rms <= 1e-6 * distance(after, left_.sketch(ours->before).values).rms &&
        distance(left_.sketch(*ours->gradient).values, right_.sketch(*theirs->gradient).values).rms >
            1e-9 * root_mean_square(left_.sketch(*ours->gradient).values))
      keys.insert(result.key);
  }
  return keys;
}

Turn ScriptPair::turn(Which side) const {
  const Script& own = (*this)[side];
  Turn turn{.step = turns_ + left_.launch().skip,
            .precision = {DType::f64},
            .replayer = &own.shadow(),
            .make_trace = [this, side](const Turn&) { return for_alignment((*this)[side], results_, side); },
            .incomparable = incomparable_losses(),
            .steps = step_numbers_,
            .shadow = ShadowFacts{own.step().checksum, read_error_}};
  turn.incomparable.merge(incomparable_by_hand());
  for (const Result& result : results_) {
    if (result.values[side].empty()) continue;
    turn.after.emplace(result.key, value_of(own, result, side));
    const StateTensor* tensor = result.tensors[side];
    if (result.key.group == Group::param && tensor != nullptr && tensor->update != nullptr)
      turn.before.emplace(result.key, own.sketch(tensor->before).values);
  }
  return turn;
}

void ScriptPair::inspect(Which side, Comparison& comparison, Diagnosis& diagnosis) {
  const Script& own = (*this)[side];
  for (const Audit& audit : own.step().audits) {
    if (audit.error <= audit_margin * audit.noise) continue;
    comparison.condemn({Group::output, audit.op}, {}, excess_of(audit.error, audit_margin * audit.noise));
    ScriptDifference difference{.kind = ScriptDifference::Kind::inaccurate, .owner = audit.op, .side = side};
    difference.numbers[side] = {excess_of(audit.error, audit.size), excess_of(audit.noise, audit.size)};
    if (audit.site->compiled) difference.compiled = side;
    Finding finding{.what = difference,
                    .site = audit.site->layer != nullptr ? audit.site->layer->path : "",
                    .library_source = audit.site->library,
                    .confirmed = true};
    finding.sources[side] = finding.first_source = first_line(*audit.site);
    if (std::ranges::count(diagnosis.findings, finding.first_source, &Finding::first_source) == 0)
      diagnosis.findings.push_back(std::move(finding));
    // All later ones may only have been given its result.
    break;
  }
  for (const Loss& loss : own.step().losses) {
    const double shadow = own.sketch(loss.value).sum;
    if (!std::isfinite(loss.real)) comparison.condemn({Group::loss, "loss"}, {Remark::Kind::not_finite});
    if (turns_ == 1 && !comparison.diverged() &&
        std::abs(loss.real - shadow) > largest_loss_error * std::max(std::abs(shadow), 0.1)) {
      throw Error(detail::text(own.launch().name, " cannot be judged: its loss is ", loss.real,
                               ", but the ops that the check sees give ", shadow,
                               ", so something else writes its tensors"));
    }
  }
  if (own.launch().differences && !comparison.diverged()) check_gradients(comparison, diagnosis);
  if (side == Which::right && !comparison.diverged()) share_equal_state(comparison);
}

void ScriptPair::check_gradients(Comparison& comparison, Diagnosis& diagnosis) {
  if (right_.step().losses.empty()) note({NoteKind::no_differences});
  std::optional<Finding> finding = find_wrong_gradient(right_);
  if (!finding) return;
  if (ignored_(finding->first_source) || ignored_(finding->sources.right))
    return note({NoteKind::ignored_gradient, Which::right, "", finding->first_source});
  const auto gradient = std::ranges::find(results_, Group::grad, [](const Result& result) { return result.key.group; });
  comparison.condemn(gradient == results_.end() ? Key{Group::grad} : gradient->key, {Remark::Kind::not_the_slope});
  diagnosis.findings.push_back(std::move(*finding));
}

void ScriptPair::share_equal_state(const Comparison& comparison) {
  double drift = 0;
  for (const Gap& gap : comparison.gaps()) {
    if (gap.key.group == Group::loss || gap.key.path == regrouped_path)
      drift = std::max(drift, excess_of(gap.rms, gap.magnitude));
  }
  for (const Which side : both_sides) script(side).set_drift(drift > 1e-12 ? std::max(drift, ulp) : drift);
  // Only a first rank could adopt, and would then part from the others.
  const Which taker = right_.step().ranks == 1 ? Which::right : Which::left;
  for (const auto& [key, values, tensors] : results_) {
    if (script(taker).step().ranks > 1 || !is_shared_state(key) || key.path == regrouped_path ||
        comparison.find(key) == nullptr)
      continue;
    script(taker).adopt(values[taker].at(0), script(opposite(taker)), values[opposite(taker)].at(0));
  }
}

void ScriptPair::explain(Tolerance& tolerance, Diagnosis& diagnosis) {
  diverged_ = true;
  const Both<const Script*> scripts{&left_, &right_};
  const Describer describer(scripts, results_);
  Comparison shadows =
      compare_replays(tolerance.step().left.after, tolerance.step().right.after, tolerance.step().selection);
  tolerance.excuse(shadows);
  diagnosis.complete = !shadows.diverged();
  if (diagnosis.complete) return;
  try {
    if (port_) {
      diagnosis.complete = find_port_causes(scripts, port_->original(), results_, tolerance, diagnosis);
      return;
    }
    if (left_.step().losses.size() != right_.step().losses.size() &&
        explain_split(scripts, results_, describer, tolerance, diagnosis))
      return;
    const ValueSearch search{
        [&](const Trace& trace) {
          return (&trace == &tolerance.step().left.trace() ? left_ : right_).shadow().summarise(trace);
        },
        [&](const Alignment& alignment, const Both<NodeValues>& values, const Edit& edit) {
          return describer.describe(alignment, values, edit);
        }};
    diagnosis.complete = find_causes_by_value(tolerance, search, diagnosis);
  } catch (const Error& error) {
    diagnosis.notes.emplace_back(note::ReplayFailed{error.what()});
  }
}

void ScriptPair::watch_statistics(Which side) {
  const Step& step = (*this)[side].step();
  std::map<const Layer*, const Site*> in_eval;
  for (const Node& node : step.trace.nodes) {
    const Site& site = site_of(node);
    if (site.stage == Stage::backward && site.training == false) in_eval.emplace(site.layer.get(), &site);
  }
  for (const StateTensor& tensor : step.state) {
    if (tensor.is_parameter || tensor.layer == nullptr || !tensor.layer->settings.contains("momentum")) continue;
    const std::string& layer = tensor.layer->path;
    if (tensor.changed) statistics_[side][layer].reset();
    if (const auto site = in_eval.find(tensor.layer.get()); site != in_eval.end()) {
      const Lines& lines = site->second->phase_lines.empty() ? site->second->lines : site->second->phase_lines;
      statistics_[side].try_emplace(layer, Symptom{.kind = HealthKind::stale_statistics,
                                                   .key = {Group::state, tensor.name},
                                                   .step = turns_,
                                                   .layers = {layer},
                                                   .source = lines.empty() ? Source() : lines[0],
                                                   .side = side});
    }
  }
}

void ScriptPair::finish(Which side, Diagnosis& diagnosis) const {
  const Script& own = (*this)[side];
  if (side == Which::left) diagnosis.notes.insert(diagnosis.notes.end(), notes_.begin(), notes_.end());
  if (own.launch().differences && !compiled_) diagnosis.notes.emplace_back(ScriptNote{NoteKind::nothing_compiled});
  for (const auto& [op, line] : own.unjudged_ops())
    diagnosis.notes.emplace_back(ScriptNote{NoteKind::unjudged_op, side, op, line});
  for (const auto& [line, updates] : own.step().optimizers) {
    if (updates == 0) diagnosis.notes.emplace_back(ScriptNote{NoteKind::never_updated, side, "", line});
  }
  for (const auto& [layer, symptom] : statistics_[side]) {
    if (symptom) diagnosis.symptoms.push_back(*symptom);
  }
}

std::optional<Turn> ScriptRun::step(const Cue& cue) {
  if (cue.other == nullptr && !pair_.advance()) return std::nullopt;
  return pair_.turn(side_);
}

SideSummary ScriptRun::summary() const {
  const Script& script = pair_[side_];
  return {detail::text(script.launch().name, script.launch().compile ? "" : " without compilation", " (",
                       script.framework(), ')')};
}

FlowOrder ScriptRun::order(const Turn& /*turn*/) const {
  FlowOrder order;
  for (const Result& result : pair_.results()) {
    if (result.values[side_].empty()) continue;
    const auto group = static_cast<std::int64_t>(result.key.group);
    // Within one update by group, and then as they were computed.
    const auto& updates = pair_[side_].step().updates;
    const StateTensor* tensor = result.tensors[side_];
    const std::int64_t update =
        tensor != nullptr && tensor->update ? std::ranges::find(updates, tensor->update) - updates.begin() : 0;
    order.results.emplace(result.key, ((update * 16 + group) << 32) + result.values[side_][0].node);
    order.layers.emplace(layer_of(result.key), order.layers.size());
  }
  return order;
}

void ScriptRun::inspect(const Turn& /*turn*/, Comparison& comparison, Diagnosis& diagnosis) {
  pair_.inspect(side_, comparison, diagnosis);
}

void ScriptRun::explain(Which side, const Comparison& /*comparison*/, Tolerance& tolerance, Diagnosis& diagnosis) {
  if (side == Which::right) pair_.explain(tolerance, diagnosis);
}

std::optional<NonFiniteOrigin> ScriptRun::origin_of_non_finite(const Turn& turn, const Key& key) {
  const std::vector<Summary> summaries = pair_[side_].shadow().summarise(turn.trace()).summaries;
  const int found = first_non_finite(turn.trace(), summaries, key);
  if (found == none) return std::nullopt;
  const Node& node = turn.trace()[found];
  const Site& site = site_of(node);
  const std::string_view name = site.function.empty() && node.op ? node.op->name : site.function;
  return NonFiniteOrigin{
      .place = {site.layer != nullptr ? detail::intern(site.layer->path) : "", first_line(site), name, site.library},
      .is_constant = node.inputs.empty(),
      .is_nan = summaries[found].has_nan};
}

/// The curves show the real losses. Those of a split batch are added up, and those of ranks averaged.
Values ScriptRun::free_results(const Turn& turn, const Comparison& /*comparison*/) {
  Values values = only(turn.after, Group::state);
  const Step& step = pair_[side_].step();
  const bool joined = step.losses.size() != pair_[opposite(side_)].step().losses.size();
  std::map<int, double> losses;
  for (const Loss& loss : step.losses)
    losses[joined ? 1 : static_cast<int>(losses.size()) + 1] += loss.real / (joined ? step.ranks : 1);
  for (const auto& [occurrence, loss] : losses)
    values.emplace(Key{Group::loss, "loss", occurrence}, scalar(loss, DType::f64));
  return values;
}

}  // namespace lockstep::parity::script
