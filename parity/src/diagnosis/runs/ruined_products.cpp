#include "diagnosis/runs/ruined_products.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "compare/tolerance.hpp"
#include "diagnosis/proof.hpp"
#include "sides/program/rounded_replay.hpp"

namespace lockstep::parity {
namespace {

/// A layer's path, and a line.
using ProductSite = std::pair<std::string_view, Source>;

ProductSite product_site(const Place& place) { return {place.path, place.source}; }

/// With the op's name. Products that the other side has in bf16 too part nothing.
std::map<ProductSite, std::string_view> own_sites(const Trace& ours, const Trace& theirs) {
  const auto rounds = [](const Node& node) { return node.op && node.op->in_bf16; };
  const auto kind_of = [](const Node& node) {
    return std::tuple(node.place.path, node.op->name, to_string(node.shape));
  };
  std::set<decltype(kind_of(ours[0]))> shared;
  for (const Node& node : theirs.nodes) {
    if (rounds(node)) shared.insert(kind_of(node));
  }
  std::map<ProductSite, std::string_view> sites;
  for (const Node& node : ours.nodes) {
    if (rounds(node) && !shared.contains(kind_of(node))) sites.emplace(product_site(node.place), node.op->name);
  }
  return sites;
}

double norm_of(const Values& gradients) {
  double squares = 0;
  for (const auto& [key, gradient] : gradients)
    squares += static_cast<double>(gradient.count()) * std::pow(root_mean_square(gradient), 2);
  return std::sqrt(squares);
}

constexpr double damaging = Tolerance::damaging_error(bf16_ulp);

double harm_to_gradients(const Values& found, const Values& exact, const Yardsticks& largest) {
  double squares = 0;
  for (const auto& [key, right] : only(exact, Group::grad))
    squares += static_cast<double>(right.count()) * std::pow(distance(found.at(key), right).rms, 2);
  return share_of(std::sqrt(squares), largest.gradients);
}

/// Of the gradients or losses, one by one. A gradient counts only if it cannot be zero by chance, or by design.
double harm_to_one(Group group, const Values& found, const Values& exact, const Yardsticks& largest) {
  double worst = 0;
  for (const auto& [key, right] : only(exact, group)) {
    const double size = largest.each.at(key);
    if (group == Group::loss || (right.count() >= 16 && size > 1e-5 * largest.gradients))
      worst = std::max(worst, share_of(distance(found.at(key), right).rms, size));
  }
  return worst;
}

void measure(const Values& results, Yardsticks& largest) {
  largest.gradients = std::max(largest.gradients, norm_of(only(results, Group::grad)));
  for (const Group group : {Group::loss, Group::grad}) {
    for (const auto& [key, result] : only(results, group))
      largest.each[key] = std::max(largest.each[key], root_mean_square(result));
  }
}

/// The damage as a multiple of what is allowed, and what it is.
std::pair<double, Rounding> damage_of(const RoundedReplay& replay, const Values& exact, const Yardsticks& largest) {
  const bool in_backward = replay.forward_error <= damaging;
  const double error = in_backward ? replay.backward_error : replay.forward_error;
  const auto of_gradients = [&](double harm, double allowed) {
    return std::pair(error > damaging ? harm / allowed : 0,
                     Rounding{.in_backward = in_backward, .number = error, .harm = harm});
  };
  const double to_loss = harm_to_one(Group::loss, replay.results, exact, largest);
  const std::array kinds{
      of_gradients(harm_to_gradients(replay.results, exact, largest), Tolerance::least_product_harm),
      of_gradients(harm_to_one(Group::grad, replay.results, exact, largest), Tolerance::least_product_harm_to_one),
      std::pair(to_loss / Tolerance::least_product_harm_to_one,
                Rounding{.of_outputs = true, .number = to_loss, .harm = to_loss})};
  const auto* fault = std::ranges::find_if(kinds, [](const auto& kind) { return kind.first > 1; });
  return fault == kinds.end() ? kinds.front() : *fault;
}

}  // namespace

std::vector<Finding> RuinedProducts::find(const StepPair& step, Which side) {
  const auto sites = own_sites(step[side].trace(), step[opposite(side)].trace());
  if (sites.empty()) return {};
  const ReplayRequest request{.gradients = step.gradients(), .whole = true};
  const RoundedReplay exact(step[side].trace(), request);
  measure(exact.results, largest_);
  const auto damage_at = [&](const std::function<bool(const Place&)>& rounds) {
    return damage_of({step[side].trace(), request, exact, rounds, damaging}, exact.results, largest_);
  };
  const double harm = damage_at([&](const Place& place) { return sites.contains(product_site(place)); }).first;
  if (harm <= std::max(1.0, 2 * cleared_harm_)) return {};

  std::vector<Finding> found;
  for (const auto& [site, name] : sites) {
    auto [excess, rounding] = damage_at([&tried = site](const Place& place) { return product_site(place) == tried; });
    if (excess <= 1) continue;
    const std::string layer(site.first.empty() ? "step" : site.first);
    const auto same_line =
        std::ranges::find(found, site.second, [&](const Finding& other) { return other.sources[side]; });
    if (same_line != found.end()) {
      same_line->other_sites.push_back(layer);
      continue;
    }
    std::tie(rounding.side, rounding.format, rounding.op) = std::tuple(side, "bfloat16", name);
    Finding finding{.what = rounding, .site = layer, .side = side};
    finding.sources[side] = site.second;
    found.push_back(prove(finding, measured(excess, 1, Evidence::replay)));
  }
  if (found.empty()) cleared_harm_ = harm;
  return found;
}

}  // namespace lockstep::parity
