#include "compare/shadow_noise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

/// How many times its uncertainty a value is moved, round by round. The larger ones flip more ReLUs than rounding does.
constexpr std::array jitter_scales{2.0, 16.0, 16.0};
constexpr double jitter_margin = 8;

/// What a side's trace takes for given.
struct Givens {
  explicit Givens(const Trace& trace) {
    for (const Node& node : trace.nodes) {
      if (node.kind == Node::Kind::data) data.insert(node.data.values<std::int64_t>()[0]);
      if (!node.op) continue;
      for (const Attribute& attribute : node.op->attributes) {
        if (const auto* real = std::get_if<double>(&attribute.value)) numbers.insert(*real);
      }
    }
  }

  /// How far the nearest number is, relative to this one.
  double distance_to(double number) const {
    const auto above = numbers.lower_bound(number);
    double nearest = above == numbers.end() ? INFINITY : *above - number;
    if (above != numbers.begin()) nearest = std::min(nearest, number - *std::prev(above));
    return excess_of(nearest, std::abs(number));
  }

  std::set<std::int64_t> data;
  std::set<double> numbers;
};

/// Leaves uncertain only what the other side does not have, and moves such numbers. One that a script worked out from
/// a tensor is as far off as that tensor's real value was.
Trace with_own_givens_moved(Trace trace, const Givens& other, double read_error, Jitter jitter) {
  for (Node& node : trace.nodes) {
    if (node.kind == Node::Kind::data && other.data.contains(node.data.values<std::int64_t>()[0])) node.uncertainty = 0;
    if (!node.op) continue;
    for (const auto& [name, value] : std::vector(node.op->attributes)) {
      const auto* real = std::get_if<double>(&value);
      const double nearest = real == nullptr ? 0 : other.distance_to(*real);
      if (nearest == 0) continue;
      const bool was_written = detail::shortest_digits(*real).size() < 10;
      const double size = !was_written && nearest <= 4 * read_error ? std::max(nearest, ulp) : ulp;
      // Equal numbers move together, as they do when they are rounded.
      const std::uint64_t seed = std::hash<double>()(*real) * (2 * jitter.seed + 1);
      node.set_attribute(name, jittered(scalar(*real, DType::f64), 2 * size, seed, DType::f64).item());
    }
  }
  return trace;
}

}  // namespace

double ShadowNoise::allowed(const Gap& gap, double change) const {
  const auto measured = noise_.find(gap.key);
  // An optimizer that divides by a gradient's size blows up the noise of one that is truly zero.
  const double floor =
      1e-9 * gap.magnitude + 1e-12 * gap.largest_in_group + (gap.key.group == Group::param ? 1e-6 * change : 0);
  return std::max(floor, measured == noise_.end() ? 0 : jitter_margin * measured->second);
}

bool ShadowNoise::measure_more() {
  if (measurements_ == 2 * jitter_scales.size()) return false;
  const Which side = both_sides[measurements_ % 2];
  const Jitter jitter{measurements_ + 1, jitter_scales[measurements_ / 2]};
  ++measurements_;
  const Turn& turn = step_[side];
  const double read_error = std::max(step_.left.shadow->read_error, step_.right.shadow->read_error);
  const Trace moved = with_own_givens_moved(turn.trace(), Givens(step_[opposite(side)].trace()), read_error, jitter);
  for (const auto& [key, tensor] : turn.replayer->replay(moved, {.disturbance = jitter})) {
    const double effect = distance(tensor, turn.after.at(key)).rms;
    if (std::isfinite(effect)) noise_[key] = std::max(noise_[key], effect);
  }
  return true;
}

}  // namespace lockstep::parity
