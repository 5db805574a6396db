#include "compare/noise.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::parity {
namespace {

/// Flipping on purpose already moves a gradient several times as far as rounding does.
constexpr double flip_margin = 3;
/// The share of near kinks that each round flips. Flips can cancel in a small tensor, hence several halves.
constexpr std::array flipped_shares{0.0, 1.0, 0.0, 0.5, 0.0, 0.5, 0.0, 0.5};

bool is_update(const Key& key) { return key.group == Group::param || key.group == Group::opt; }

std::set<Key> all_but_updates(const Trace& trace) {
  std::set<Key> keys;
  for (const Node& node : trace.nodes) {
    if (node.kind == Node::Kind::result && !is_update(*node.key)) keys.insert(*node.key);
  }
  return keys;
}

}  // namespace

Noise::Noise(const StepPair& step) : step_(step) {
  for (const Turn* turn : {&step.right, &step.left}) {
    if (turn->replayer != nullptr) traced_.emplace_back(turn, Values());
  }
}

void Noise::include(const Values& one, const Values& other, double margin) {
  for (const auto& [key, tensor] : one) {
    const Tensor* twin = find(other, key);
    if (twin == nullptr || twin->shape() != tensor.shape()) continue;
    const double noise = distance(tensor, *twin).rms;
    if (std::isfinite(noise)) allowed_[key] = std::max(allowed_[key], margin * noise);
  }
}

void Noise::cover(const Comparison& comparison) {
  const auto is_open_update = [](const Gap& gap) { return gap.excusable && gap.diverged() && is_update(gap.key); };
  if (with_updates_ || std::ranges::none_of(comparison.gaps(), is_open_update)) return;
  with_updates_ = true;
  measurements_ = 0;
}

bool Noise::tried_each_kind() const { return measurements_ >= 2 * traced_.size(); }

bool Noise::measure_more() {
  const std::size_t round = measurements_ / traced_.size();
  if (round == flipped_shares.size()) return false;
  const Turn& turn = *traced_[measurements_ % traced_.size()].first;
  Values& plain = traced_[measurements_ % traced_.size()].second;
  const auto run = [&](const Trace& trace, ReplayRequest request) {
    request.gradients = step_.gradients();
    if (!with_updates_) request.wanted = all_but_updates(trace);
    return turn.replayer->replay(trace, request);
  };
  // A program in f32 may do some sums in f64 on purpose, and those stay.
  const auto narrow = turn.precision.dtype == DType::f32 ? std::nullopt : std::optional(DType::f32);
  if (round == 0) plain = run(turn.trace(), {narrow});

  // The distance is known here and not sampled, so the margin is only for a second side that has its own.
  if (round == 0 && turn.precision.dtype == DType::f32 && has_bf16(turn.trace()))
    include(plain, run(turn.trace(), {.disturbance = F32Products{}}), 2.5);

  const double share = flipped_shares[round];
  include(plain, run(turn.trace(), {.dtype = narrow, .disturbance = Shake{++measurements_, share}}),
          share == 0 ? noise_margin : flip_margin);
  // Sides that share no state are also as far apart as their states make them.
  if (round == 0 && !step_.shared)
    include(plain, run(starting_from(turn.trace(), step_[opposite(step_.leader)].before), {narrow}), noise_margin);
  if (round == 1 && step_.left.precision.dtype != step_.right.precision.dtype)
    include(run(turn.trace(), {DType::f64}), run(turn.trace(), {.dtype = DType::f64, .disturbance = Narrow{}}),
            noise_margin);
  return true;
}

}  // namespace lockstep::parity
