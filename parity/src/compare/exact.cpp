#include "compare/exact.hpp"

#include <algorithm>
#include <cmath>

#include "compare/bounds.hpp"

namespace lockstep::parity {
namespace {

/// Constants are moved by this share of an ulp, which flips nothing, and the effect is scaled up.
constexpr double probe = 0x1p-16;
/// How many ulps a constant may be off, as when one side works it out in floats.
constexpr double constant_margin = 8;
constexpr std::uint64_t probes = 3;

/// What a trace starts from.
struct Constants {
  explicit Constants(const Trace& trace) {
    for (const Node& node : trace.nodes) {
      if (node.unused) continue;
      if (node.kind == Node::Kind::data && node.key) named.emplace(*node.key, node.data);
      if (node.kind == Node::Kind::data && !node.key) unnamed.insert(digest(node.data));
      if (!node.op) continue;
      for (const Attribute& attribute : node.op->attributes) {
        const auto* real = std::get_if<double>(&attribute.value);
        if (real != nullptr && !std::isnan(*real)) numbers.insert(*real);
      }
    }
  }

  static std::size_t digest(const Tensor& data) {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(data.bytes().data()), data.bytes().size()});
  }
  bool has_data_of(const Node& node) const {
    if (!node.key) return unnamed.contains(digest(node.data));
    return named.contains(*node.key) && same_bits(named.at(*node.key), node.data);
  }

  Values named;
  std::set<std::size_t> unnamed;
  std::set<double> numbers;
};

/// Moves the constants that the other trace does not have. Nothing, if there are none.
std::optional<Trace> with_own_constants_moved(Trace trace, const Constants& other, std::uint64_t seed) {
  bool moved = false;
  for (Node& node : trace.nodes) {
    if (node.unused) continue;
    if (node.kind == Node::Kind::data && is_floating(node.data.dtype()) && !other.has_data_of(node)) {
      node.data = jittered(node.data, probe * ulp, seed + 31 * (&node - trace.nodes.data()), DType::f64);
      moved = true;
    }
    if (!node.op) continue;
    for (const auto& [name, value] : std::vector(node.op->attributes)) {
      const auto* real = std::get_if<double>(&value);
      if (real == nullptr || other.numbers.contains(*real)) continue;
      // Equal constants move together, as they do when they are rounded.
      const std::uint64_t own_seed = std::hash<double>()(*real) * (2 * seed + 1);
      const double other_value = jittered(scalar(*real, DType::f64), probe * ulp, own_seed, DType::f64).item();
      node.set_attribute(name, other_value);
      moved = moved || other_value != *real;
    }
  }
  return moved ? std::optional(std::move(trace)) : std::nullopt;
}

}  // namespace

ExactTest::ExactTest(const Turn& target, Values gradients, Selection selection)
    : target_(target), gradients_(std::move(gradients)), selection_(std::move(selection)) {
  results_ = run(target.trace(), {.disturbance = KeepKinks{}});
  for (const auto& [key, input] : only(results_, Group::other)) kinks_.inputs.push_back(input);
}

Values ExactTest::run(const Trace& trace, ReplayRequest request) const {
  request.dtype = DType::f64;
  request.gradients = gradients_;
  return target_.replayer->replay(trace, request);
}

Comparison ExactTest::compare(const Trace& other) {
  Comparison comparison = compare_replays(run(other, {.disturbance = kinks_}), results_, selection_);
  comparison.excuse(
      [](const Gap& gap) { return std::min(excess_in_f64(gap), excess_of(gap.rms, ulp * gap.magnitude)); });
  Values unmoved;
  for (std::uint64_t seed = 0; seed < 2 * probes && comparison.open(); ++seed) {
    const bool of_target = seed % 2 == 0;
    const Trace& target = target_.trace();
    const auto moved =
        with_own_constants_moved(of_target ? target : other, Constants(of_target ? other : target), seed);
    if (!moved) continue;
    if (!of_target && unmoved.empty()) unmoved = run(other);
    const Values probed = run(*moved);
    comparison.excuse([&](const Gap& gap) {
      const double effect = distance(probed.at(gap.key), (of_target ? results_ : unmoved).at(gap.key)).rms / probe;
      return excess_of(gap.rms, constant_margin * effect);
    });
    // Further probes only guard against effects that happen to cancel.
    if (comparison.far_apart() && !of_target) break;
  }
  return comparison;
}

}  // namespace lockstep::parity
