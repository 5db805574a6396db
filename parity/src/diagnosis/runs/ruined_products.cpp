#include "diagnosis/runs/ruined_products.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "compare/tolerance.hpp"
#include "diagnosis/proof.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/ops.hpp"
#include "sides/program/replay.hpp"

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

double share_of(double part, double whole) {
  return !std::isfinite(whole) || whole == 0 ? 0 : std::isfinite(part) ? part / whole : 1;
}

double relative_error(const Tensor& found, const Tensor& right) {
  return share_of(distance(found, right).rms, root_mean_square(right));
}

double norm_of(const Values& gradients) {
  double squares = 0;
  for (const auto& [key, gradient] : gradients)
    squares += static_cast<double>(gradient.count()) * std::pow(root_mean_square(gradient), 2);
  return std::sqrt(squares);
}

constexpr double damaging = Tolerance::damaging_error(bf16_ulp);

/// Puts the elements that rounding has only just carried over a kink back. One flip can move the gradients of a small
/// model as far as damage does, and is none.
void undo_flips(const detail::Op& op, Tensors& inputs, const Tensors& exact, bool gives_floats) {
  const detail::Kink kink = numerics_of(op).kink;
  const bool between = kink == detail::Kink::between_operands;
  if (inputs[0].dtype() != DType::f32 || (kink == detail::Kink::anywhere && gives_floats)) return;
  const auto side_of = [&](const Tensors& x) { return sign(between ? x[0] - x[1] : x[0]); };
  const Tensor flipped =
      kink == detail::Kink::anywhere ? scalar(1, DType::boolean) : not_equal(side_of(inputs), side_of(exact));
  for (std::size_t index = 0; index < (between ? 2U : 1U); ++index) {
    if (flipped.rank() > 0 && flipped.shape() != inputs[index].shape()) continue;
    const Tensor is_near = abs(inputs[index] - exact[index]) <= damaging * root_mean_square(exact[index]);
    inputs[index] =
        in_place_of(inputs[index], stop_gradient(where(logical_and(flipped, is_near), exact[index], inputs[index])));
  }
}

/// A replay in which only some sites round.
class Replayed {
 public:
  /// Without `exact` none does.
  Replayed(const StepPair& step, Which side, const Replayed* exact,
           const std::function<bool(const ProductSite&)>& rounds)
      : exact_(exact) {
    const auto run = [&](const detail::Op& op, detail::TensorSpan inputs) {
      const bool rounded = exact != nullptr && is_in_bf16(op) && rounds(product_site(place_of(detail::context().site)));
      return watched(rounded ? op : with_f32_products(op), {inputs.begin(), inputs.end()});
    };
    results_ = replay_with(step[side].trace(), {.gradients = step.gradients(), .whole = true}, {run});
  }

  /// The most that any value is off, and that any gradient is from its own product's rounding.
  double forward_error = 0;
  double backward_error = 0;

  double harm_to_gradients(const Yardsticks& largest) const {
    Values moves;
    for (const auto& [key, right] : only(exact_->results_, Group::grad)) moves.emplace(key, results_.at(key) - right);
    return share_of(norm_of(moves), largest.gradients);
  }
  /// Of the gradients or losses, one by one. A gradient counts only if it cannot be zero by chance, or by design.
  double harm_to_one(Group group, const Yardsticks& largest) const {
    double worst = 0;
    for (const auto& [key, right] : only(exact_->results_, group)) {
      const double size = largest.each.at(key);
      if (group == Group::loss || (right.count() >= 16 && size > 1e-5 * largest.gradients))
        worst = std::max(worst, share_of(distance(results_.at(key), right).rms, size));
    }
    return worst;
  }
  void measure(Yardsticks& largest) const {
    largest.gradients = std::max(largest.gradients, norm_of(only(results_, Group::grad)));
    for (const Group group : {Group::loss, Group::grad}) {
      for (const auto& [key, result] : only(results_, group))
        largest.each[key] = std::max(largest.each[key], root_mean_square(result));
    }
  }

 private:
  static Tensor on_host(const Tensor& tensor) {
    return detail::make_tensor(tensor.type(), detail::data_of(tensor).buffer, 0);
  }

  Tensors watched(const detail::Op& op, Tensors inputs) {
    const Numerics numerics = numerics_of(op);
    const bool is_forward = detail::context().recording && numerics.purpose != Purpose::update;
    if (is_forward && !inputs.empty() && numerics.kink != detail::Kink::none &&
        numerics.kink != detail::Kink::settled) {
      Tensors& own = at_kinks_.emplace_back();
      detail::Types types;
      for (const Tensor& input : inputs) {
        types.push_back(input.type());
        if (exact_ == nullptr) own.push_back(on_host(input));
      }
      if (exact_ != nullptr)
        undo_flips(op, inputs, exact_->at_kinks_.at(at_kinks_.size() - 1), is_floating(op.infer(types)[0].dtype));
    }
    Tensors outputs = detail::bind_all(op, inputs);
    if (outputs[0].dtype() != DType::f32) return outputs;
    if (is_forward && outputs[0].rank() > 0) {
      Tensor& kept = values_.emplace_back(on_host(sketch(stop_gradient(outputs[0]))));
      if (exact_ != nullptr)
        forward_error =
            std::max(forward_error, relative_error(std::exchange(kept, {}), exact_->values_.at(values_.size() - 1)));
    } else if (!is_forward && is_in_bf16(op)) {
      const Tensor right = detail::bind_all(with_f32_products(op), inputs)[0];
      backward_error = std::max(backward_error, relative_error(outputs[0], right));
    }
    return outputs;
  }

  const Replayed* exact_;
  /// Only the exact replay keeps them; the others count along.
  std::vector<Tensors> at_kinks_;
  Tensors values_;
  Values results_;
};

/// The damage as a multiple of what is allowed, and what it is.
std::pair<double, Rounding> damage_of(const Replayed& replay, const Yardsticks& largest) {
  const bool in_backward = replay.forward_error <= damaging;
  const double error = in_backward ? replay.backward_error : replay.forward_error;
  const auto of_gradients = [&](double harm, double allowed) {
    return std::pair(error > damaging ? harm / allowed : 0,
                     Rounding{.in_backward = in_backward, .number = error, .harm = harm});
  };
  const double to_loss = replay.harm_to_one(Group::loss, largest);
  const std::array kinds{of_gradients(replay.harm_to_gradients(largest), Tolerance::least_product_harm),
                         of_gradients(replay.harm_to_one(Group::grad, largest), Tolerance::least_product_harm_to_one),
                         std::pair(to_loss / Tolerance::least_product_harm_to_one,
                                   Rounding{.of_outputs = true, .number = to_loss, .harm = to_loss})};
  const auto* fault = std::ranges::find_if(kinds, [](const auto& kind) { return kind.first > 1; });
  return fault == kinds.end() ? kinds.front() : *fault;
}

}  // namespace

std::vector<Finding> RuinedProducts::find(const StepPair& step, Which side) {
  const auto sites = own_sites(step[side].trace(), step[opposite(side)].trace());
  if (sites.empty()) return {};
  const Replayed exact(step, side, nullptr, {});
  exact.measure(largest_);
  const double harm =
      damage_of({step, side, &exact, [&](const ProductSite& site) { return sites.contains(site); }}, largest_).first;
  if (harm <= std::max(1.0, 2 * cleared_harm_)) return {};

  std::vector<Finding> found;
  for (const auto& [site, name] : sites) {
    const auto is_site = [&tried = site](const ProductSite& other) { return other == tried; };
    auto [excess, rounding] = damage_of({step, side, &exact, is_site}, largest_);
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
