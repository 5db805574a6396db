#include "diagnosis/health.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::parity {
namespace {

/// A loss has collapsed below this share of its mean over the first steps.
constexpr double collapsed_share = 0.01;
constexpr std::int64_t first_steps = 5;
/// A layer's gradients have vanished below this share of their peak, or below what moves no f32 weight.
constexpr double vanished_share = 1e-6;
constexpr double vanished_size = 1e-12;
constexpr std::int64_t steps_in_a_row = 5;

}  // namespace

bool Health::Decline::persists(std::int64_t step, bool low) {
  if (low_for == 0) since = step;
  low_for = low ? low_for + 1 : 0;
  if (closed || low_for < steps_in_a_row) return false;
  closed = true;
  return true;
}

void Health::watch(const Turn& turn, const Comparison& comparison, Which side, const Tracer& origin) {
  if (!finite_) return;
  std::map<std::string, double> gradients;
  const Gap* broken = nullptr;
  for (const Gap& gap : comparison.gaps()) {
    const Tensor* tensor = find(turn.after, gap.key);
    if (tensor == nullptr) continue;
    if (!std::isfinite(gap.largest_value[side])) {
      if (broken == nullptr) broken = &gap;
    } else if (gap.key.group == Group::loss && is_floating(tensor->dtype())) {
      watch_loss(turn.step, gap.key, mean_of(*tensor));
    } else if (gap.key.group == Group::grad) {
      double& largest = gradients[layer_of(gap.key)];
      largest = std::max(largest, gap.largest_value[side]);
    }
  }
  watch_gradients(turn.step, gradients);
  if (broken == nullptr) return;
  finite_ = false;
  symptoms_.push_back(
      {.kind = HealthKind::non_finite, .key = broken->key, .step = turn.step, .origin = origin(broken->key)});
}

void Health::watch_loss(std::int64_t step, const Key& key, double value) {
  Decline& loss = losses_[key];
  // Zero is nothing special to a loss that can be negative.
  if (value < 0) loss.closed = true;
  if (loss.seen < first_steps) loss.level += (value - loss.level) / static_cast<double>(++loss.seen);
  if (loss.persists(step, value < collapsed_share * loss.level))
    symptoms_.push_back({HealthKind::collapse, key, loss.since, loss.level, value});
}

void Health::watch_gradients(std::int64_t step, const std::map<std::string, double>& layers) {
  Symptom vanished{HealthKind::vanishing_gradient};
  for (const auto& [layer, largest] : layers) {
    Decline& gradient = gradients_[layer];
    gradient.level = std::max(gradient.level, largest);
    if (!gradient.persists(step, largest < std::max(vanished_share * gradient.level, vanished_size))) continue;
    vanished.layers.push_back(layer);
    vanished.step = gradient.since;
    vanished.to = std::max(vanished.to, largest);
  }
  if (vanished.layers.empty()) return;
  vanished.key = {Group::grad, vanished.layers.front()};
  symptoms_.push_back(std::move(vanished));
}

void Health::report_to(std::vector<Symptom>& symptoms, Which side) const {
  for (const Symptom& symptom : symptoms_) symptoms.emplace_back(symptom).side = side;
}

}  // namespace lockstep::parity
