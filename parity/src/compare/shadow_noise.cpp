#include "compare/shadow_noise.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "compare/tolerance.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

/// How many times its uncertainty a value is moved, round by round. The larger ones flip more ReLUs than rounding does.
constexpr std::array jitter_scales{2.0, 16.0, 16.0};
constexpr std::size_t rounds_for_reads = 3;

std::int64_t identity_of(const Node& data) { return data.data.values<std::int64_t>()[0]; }

/// How far the nearest of the numbers is, relative to this one.
double distance_to(const std::set<double>& numbers, double number) {
  const auto above = numbers.lower_bound(number);
  double nearest = above == numbers.end() ? INFINITY : *above - number;
  if (above != numbers.begin()) nearest = std::min(nearest, number - *std::prev(above));
  return excess_of(nearest, std::abs(number));
}

/// Whether a number may be the other side's, worked out from a float that each has read with its own rounding.
bool is_near_by_reads(double number, double nearest, double read_error) {
  const bool was_written = detail::shortest_digits(number).size() < 10;
  return !was_written && nearest > ulp && nearest <= 4 * read_error;
}

}  // namespace

double ShadowNoise::allowed(const Gap& gap, double change) const {
  const auto measured = noise_.find(gap.key);
  const double floor = Tolerance::shadow_gap * gap.magnitude + Tolerance::shadow_group_gap * gap.largest_in_group +
                       (gap.key.group == Group::param ? Tolerance::shadow_change_gap * change : 0);
  return std::max(floor, measured == noise_.end() ? 0 : Tolerance::jitter_margin * measured->second);
}

double ShadowNoise::read_error() const {
  return std::max(step_.left.shadow->read_error, step_.right.shadow->read_error);
}

Trace ShadowNoise::moved(Which side, double scale, const Givens& read) const {
  Trace trace = step_[side].trace();
  const Givens other(step_[opposite(side)].trace());
  for (Node& node : trace.nodes) {
    if (node.kind == Node::Kind::data && node.uncertainty > 0 && read.data.contains(identity_of(node)))
      node.uncertainty = std::max(node.uncertainty, read_error());
    if (node.kind == Node::Kind::data && other.data.contains(identity_of(node))) node.uncertainty = 0;
    // Half an ulp is all that rounding does, and in a coarse format that flips enough.
    node.uncertainty = std::min(scale * node.uncertainty, std::max(node.uncertainty / 2, Tolerance::flipping));
    if (!node.op) continue;
    for (const auto& [name, value] : std::vector(node.op->attributes)) {
      const auto* real = std::get_if<double>(&value);
      const double nearest = real == nullptr ? 0 : distance_to(other.numbers, *real);
      if (nearest == 0) continue;
      const double size =
          read.numbers.contains(*real) && is_near_by_reads(*real, nearest, read_error()) ? nearest : ulp;
      // Equal numbers move together, as they do when they are rounded.
      const std::uint64_t seed = std::hash<double>()(*real) * (2 * (measurements_ + measurements_of_reads_) + 1);
      node.set_attribute(name, jittered(scalar(*real, DType::f64), 2 * size, seed, DType::f64).item());
    }
  }
  return trace;
}

bool ShadowNoise::may_rest_on_reads(Which side) const {
  const Givens other(step_[opposite(side)].trace());
  const auto is_near = [&](double number) {
    return is_near_by_reads(number, distance_to(other.numbers, number), read_error());
  };
  const auto is_finer = [&](const Node& node) {
    return node.kind == Node::Kind::data && node.uncertainty > 0 && !other.data.contains(identity_of(node)) &&
           jitter_scales.back() * node.uncertainty < read_error();
  };
  return step_[side].shadow->read_error > 0 && (std::ranges::any_of(Givens(step_[side].trace()).numbers, is_near) ||
                                                std::ranges::any_of(step_[side].trace().nodes, is_finer));
}

void ShadowNoise::measure(Which side, double scale, const Givens& read) {
  const Turn& turn = step_[side];
  const Jitter jitter{measurements_ + measurements_of_reads_};
  for (const auto& [key, tensor] : turn.replayer->replay(moved(side, scale, read), {.disturbance = jitter})) {
    const double effect = distance(tensor, turn.after.at(key)).rms;
    if (std::isfinite(effect)) noise_[key] = std::max(noise_[key], effect);
  }
}

bool ShadowNoise::measure_more(bool far_apart) {
  if (measurements_ < 2 * (far_apart ? 1 : jitter_scales.size())) {
    const std::size_t round = measurements_++;
    measure(both_sides[round % 2], jitter_scales[round / 2], {});
    return true;
  }
  // One side will do, since the two are about as sensitive, and each that is asked runs once more.
  const Which side = step_.left.shadow->read_error > step_.right.shadow->read_error ? Which::left : Which::right;
  if (measurements_of_reads_ == rounds_for_reads || !may_rest_on_reads(side)) return false;
  const Givens& read = step_[side].shadow->resting_on_reads();
  if (read.numbers.empty() && read.data.empty()) return false;
  ++measurements_of_reads_;
  measure(side, jitter_scales.front(), read);
  return true;
}

}  // namespace lockstep::parity
