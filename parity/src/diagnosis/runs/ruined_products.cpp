#include "diagnosis/runs/ruined_products.hpp"

#include <algorithm>
#include <cmath>

#include "compare/tolerance.hpp"
#include "diagnosis/proof.hpp"
#include "sides/program/replay.hpp"

namespace lockstep::parity {
namespace {

constexpr double bf16_ulp = 0x1p-7;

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

double relative_error(const Tensor& found, const Tensor& right) {
  const double error = distance(found, right).rms;
  const double size = root_mean_square(right);
  return !std::isfinite(size) || size == 0 ? 0 : std::isfinite(error) ? error / size : 1;
}

/// A replay in which only some sites round.
struct Replayed {
  Replayed(const Turn& turn, const Values& given, const std::function<bool(const ProductSite&)>& rounds) {
    const auto watch = [&](const detail::Op& op, detail::TensorSpan inputs) {
      const detail::Op exact = with_f32_products(op);
      const bool rounded = is_in_bf16(op) && rounds(product_site(place_of(detail::context().site)));
      Tensors outputs = detail::bind_all(rounded ? op : exact, inputs);
      if (outputs[0].dtype() != DType::f32 || numerics_of(op).purpose == Purpose::update) return outputs;
      // A flipped ReLU changes all gradients behind it, so in a sweep only a product's own error counts.
      if (detail::context().recording) {
        if (outputs[0].rank() > 0) values.push_back(sketch(stop_gradient(outputs[0])));
      } else if (rounded) {
        backward_error = std::max(backward_error, relative_error(outputs[0], detail::bind_all(exact, inputs)[0]));
      }
      return outputs;
    };
    gradients =
        only(replay_with(turn.trace(), {.gradients = given}, {.intercept = watch, .kept = &values}), Group::grad);
  }

  double forward_error(const Replayed& exact) const {
    double worst = 0;
    for (std::size_t index = 0; index < values.size(); ++index)
      worst = std::max(worst, relative_error(values[index], exact.values.at(index)));
    return worst;
  }

  /// How far all gradients together have moved.
  double harm(const Replayed& exact, const Turn& turn) const {
    double moved = 0;
    double size = 0;
    for (const auto& [key, right] : exact.gradients) {
      const auto count = static_cast<double>(turn.after.at(key).count());
      moved += count * std::pow(distance(gradients.at(key), right).rms, 2);
      size += count * std::pow(root_mean_square(right), 2);
    }
    return !std::isfinite(size) || size == 0 ? 0 : std::isfinite(moved) ? std::sqrt(moved / size) : 1;
  }

  Tensors values;
  double backward_error = 0;
  Values gradients;
};

}  // namespace

std::vector<Finding> RuinedProducts::find(const StepPair& step, Which side) {
  const Turn& turn = step[side];
  const auto sites = own_sites(turn.trace(), step[opposite(side)].trace());
  if (sites.empty()) return {};
  const Values given = step.gradients();
  const Replayed exact(turn, given, [](const ProductSite&) { return false; });
  const Replayed whole(turn, given, [&](const ProductSite& site) { return sites.contains(site); });
  constexpr double damaging = Tolerance::damaging_error(bf16_ulp);
  const double error = std::max(whole.forward_error(exact), whole.backward_error);
  if (error <= std::max(damaging, 2 * cleared_error_) || whole.harm(exact, turn) <= Tolerance::least_product_harm)
    return {};

  std::vector<Finding> alone;
  std::vector<double> harms;
  for (const auto& [site, name] : sites) {
    const Replayed one(turn, given, [&, &site = site](const ProductSite& other) { return other == site; });
    const double forward = one.forward_error(exact);
    const bool in_backward = forward <= damaging;
    Finding& finding = alone.emplace_back(Rounding{.side = side,
                                                   .format = "bfloat16",
                                                   .op = std::string(name),
                                                   .in_backward = in_backward,
                                                   .number = in_backward ? one.backward_error : forward,
                                                   .harm = harms.emplace_back(one.harm(exact, turn))},
                                          std::string(site.first.empty() ? "step" : site.first));
    finding.side = side;
    finding.sources[side] = site.second;
  }
  std::ranges::sort(harms);
  const double typical = harms.size() > 1 ? harms[(harms.size() - 1) / 2] : 0;
  std::vector<Finding> found;
  for (const Finding& finding : alone) {
    const Rounding& rounding = *finding.as<Rounding>();
    const double allowed = std::max(Tolerance::least_product_harm, Tolerance::harm_margin * typical);
    if (rounding.number > damaging && rounding.harm > allowed)
      found.push_back(prove(finding, measured(rounding.harm, allowed, Evidence::replay)));
  }
  if (found.empty()) cleared_error_ = error;
  return found;
}

}  // namespace lockstep::parity
