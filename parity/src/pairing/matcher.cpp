#include "pairing/matcher.hpp"

#include <algorithm>
#include <cmath>

#include "compare/tolerance.hpp"

namespace lockstep::parity::script {
namespace {

Tensor value_of(const Script& script, const Result& result, Which side) {
  std::vector<Sketch> sketches;
  for (const Value value : result.values[side]) sketches.push_back(script.sketch(value));
  return result_of(result.key, sketches);
}

bool is_whole_multiple(double one, double other) {
  const double ratio = std::max(std::abs(one / other), std::abs(other / one));
  return ratio > 1.5 && std::abs(ratio - std::round(ratio)) < Tolerance::shadow_change_gap * ratio;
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

Both<Turn> Matcher::match() {
  const Both<const Script*> scripts{scripts_.left, scripts_.right};
  std::set<Key> incomparable;
  if (step(Which::left).is_tail()) {
    matches_ = port_ ? Matches() : pair_tails(scripts, matches_);
    if (!port_ && is_in_step_) pair_predictions(scripts, matches_);
    step_numbers_.clear();
    return {turn(Which::left, {}), turn(Which::right, {})};
  }
  if (scripts_.left->turns() == 1) port_ = Port::between(scripts);
  if (port_) port_->share(*scripts_[port_->original()], *scripts_[opposite(port_->original())]);
  if (!port_) draws_.share(*scripts_.left, *scripts_.right);
  matches_ = pair_results(scripts, port_.has_value());
  names_ = matches_.pairs;
  is_in_step_ = step(Which::left).updates.front()->type.empty() == step(Which::right).updates.front()->type.empty();
  if (!port_ && is_in_step_) pair_predictions(scripts, matches_);
  number_steps();

  const std::set<Key> losses = incomparable_losses();
  incomparable = incomparable_by_hand();
  const bool apart = step(Which::left).losses.size() != step(Which::right).losses.size();
  concessions_.losses_apart |= apart;
  concessions_.losses_scaled |= !apart && !losses.empty();
  concessions_.by_hand |= !incomparable.empty();
  concessions_.regrouped |=
      std::ranges::any_of(results(), [](const Result& each) { return each.key.path == regrouped_path; });
  // A tensor that is paired in a later step has been compared after all.
  for (const Which side : both_sides) {
    concessions_.uncompared[side].insert(matches_.uncompared[side].begin(), matches_.uncompared[side].end());
    std::erase_if(concessions_.uncompared[side], [&](const std::string& name) {
      const auto is_named = [&](const Result& each) {
        return each.tensors[side] != nullptr && each.tensors[side]->name == name;
      };
      return !matches_.uncompared[side].contains(name) && std::ranges::any_of(results(), is_named);
    });
  }
  incomparable.insert(losses.begin(), losses.end());
  return {turn(Which::left, incomparable), turn(Which::right, incomparable)};
}

Both<Turn> Matcher::match(std::int64_t step, std::vector<Result> outputs) {
  matches_ = {std::move(outputs)};
  last_step_ = step;
  return {turn(Which::left, {}), turn(Which::right, {})};
}

void Matcher::number_steps() {
  std::map<const Update*, std::int64_t> counts;
  const auto update_of = [](const Result& result) -> const Update* {
    for (const StateTensor* tensor : {result.tensors.left, result.tensors.right}) {
      if (tensor != nullptr && tensor->update != nullptr) return tensor->update.get();
    }
    return nullptr;
  };
  for (const Result& result : results()) {
    if (result.key.group != Group::param || update_of(result) == nullptr) continue;
    std::int64_t& count = counts[update_of(result)];
    count = std::max(count, ++updates_.try_emplace(result.key.path, scripts_.left->setup().skip).first->second);
  }
  if (counts_turns_) counts.clear();
  const auto first = counts.find(step(Which::left).updates.front().get());
  last_step_ = first != counts.end() ? first->second : scripts_.left->turns() + scripts_.left->setup().skip;
  step_numbers_.clear();
  for (const Result& result : results()) {
    const auto own = counts.find(update_of(result));
    step_numbers_[result.key] = own != counts.end() ? own->second : last_step_;
  }
}

/// A loss that is split, scaled or taken in another order differs without any effect on training.
std::set<Key> Matcher::incomparable_losses() const {
  const std::size_t count = step(Which::left).losses.size();
  const bool gradients_agree = std::ranges::all_of(results(), [&](const Result& result) {
    if (result.key.group != Group::grad) return true;
    if (result.values.left.empty() || result.values.right.empty()) return false;
    const Tensor ours = value_of(*scripts_.left, result, Which::left);
    const Tensor theirs = value_of(*scripts_.right, result, Which::right);
    return ours.shape() == theirs.shape() &&
           distance(ours, theirs).rms <= Tolerance::alike * root_mean_square(ours) + Tolerance::shadow_group_gap;
  });
  const Both<bool> rescales{rescales_gradients(step(Which::left)), rescales_gradients(step(Which::right))};
  std::set<Key> keys;
  for (const Result& result : results()) {
    if (result.key.group != Group::loss) continue;
    bool apart = count != step(Which::right).losses.size() || step(Which::left).ranks != step(Which::right).ranks;
    if (!apart) {
      const double ours = scripts_.left->sketch(result.values.left[0]).sum;
      const double theirs = scripts_.right->sketch(result.values.right[0]).sum;
      const bool differ = std::abs(ours - theirs) > Tolerance::alike * std::abs(ours);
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
std::set<Key> Matcher::incomparable_by_hand() const {
  std::set<Key> keys;
  if (is_in_step_) return keys;
  for (const Result& result : results()) {
    const auto& [ours, theirs] = result.tensors;
    if (result.is_average) keys.insert(result.key);
    if (ours == nullptr || theirs == nullptr) continue;
    if (result.key.group == Group::param && !ours->gradient && !theirs->gradient && (ours->changed || theirs->changed))
      keys.insert(result.key);
    if (result.key.group != Group::grad || !ours->gradient || !theirs->gradient) continue;
    const Tensor& after = scripts_.left->sketch(ours->after).values;
    const Tensor& other = scripts_.right->sketch(theirs->after).values;
    if (after.shape() == other.shape() &&
        distance(after, other).rms <=
            Tolerance::shadow_change_gap * distance(after, scripts_.left->sketch(ours->before).values).rms &&
        distance(scripts_.left->sketch(*ours->gradient).values, scripts_.right->sketch(*theirs->gradient).values).rms >
            Tolerance::shadow_gap * root_mean_square(scripts_.left->sketch(*ours->gradient).values))
      keys.insert(result.key);
  }
  return keys;
}

Turn Matcher::turn(Which side, std::set<Key> incomparable) const {
  const Script& own = *scripts_[side];
  // A port's shadow has not replayed its real run, and so has no bits in common with the original.
  std::uint64_t checksum = port_ ? static_cast<std::uint64_t>(side) : own.step().checksum;
  Turn turn{.step = own.step().updates.empty() ? last_step_ : own.turns() + scripts_.left->setup().skip,
            .precision = {DType::f64},
            .replayer = &own.shadow(),
            .make_trace = [this, &own, side](const Turn&) { return for_alignment(own, results(), side); },
            .incomparable = std::move(incomparable),
            .steps = step_numbers_,
            .is_tail = own.step().is_tail()};
  for (const Result& result : results()) {
    if (result.values[side].empty()) continue;
    turn.after.emplace(result.key, value_of(own, result, side));
    for (const Value value : result.values[side])
      checksum = checksum * 31 + static_cast<std::uint64_t>(result.key.group == Group::loss ? 0 : own.real_bits(value));
    checksum += static_cast<std::uint64_t>(result.bits[side]);
    const StateTensor* tensor = result.tensors[side];
    if (result.key.group == Group::param && tensor != nullptr && tensor->update != nullptr)
      turn.before.emplace(result.key, own.sketch(tensor->before).values);
  }
  turn.shadow = {checksum, own.read_error(), [&own]() -> const Givens& { return own.resting_on_reads(); }};
  return turn;
}

void Matcher::share_equal_state(const Comparison& comparison) {
  double drift = 0;
  for (const Gap& gap : comparison.gaps()) {
    if (gap.key.group == Group::loss || gap.key.path == regrouped_path)
      drift = std::max(drift, excess_of(gap.rms, gap.magnitude));
  }
  for (const Which side : both_sides)
    scripts_[side]->set_drift(drift > Tolerance::shadow_group_gap ? std::max(drift, ulp) : drift);
  // Only a first rank could adopt, and would then part from the others.
  const Which taker = step(Which::right).ranks == 1 ? Which::right : Which::left;
  Script& own = *scripts_[taker];
  const Script& other = *scripts_[opposite(taker)];
  for (const Result& result : results()) {
    const Key& key = result.key;
    if (own.step().ranks > 1 || !is_shared_state(key) || key.path == regrouped_path || comparison.find(key) == nullptr)
      continue;
    const Value ours = result.values[taker].at(0);
    const Value theirs = result.values[opposite(taker)].at(0);
    if (other.carried(theirs) != nullptr && own.sketch(ours).shape == other.sketch(theirs).shape)
      own.adopt(ours, *other.carried(theirs));
  }
}

FlowOrder Matcher::order(Which side) const {
  FlowOrder order;
  for (const Result& result : results()) {
    if (result.values[side].empty()) continue;
    const auto group = static_cast<std::int64_t>(result.key.group);
    // Within one update by group, and then as they were computed.
    const auto& updates = step(side).updates;
    const StateTensor* tensor = result.tensors[side];
    const std::int64_t update =
        tensor != nullptr && tensor->update ? std::ranges::find(updates, tensor->update) - updates.begin() : 0;
    order.results.emplace(result.key, ((update * 16 + group) << 32) + result.values[side][0].node);
    order.layers.emplace(layer_of(result.key), order.layers.size());
  }
  return order;
}

}  // namespace lockstep::parity::script
