#include "sides/program/disturbance.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <unordered_set>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/ops/shaping.hpp"
#include "sides/program/replay.hpp"

namespace lockstep::parity {
namespace {

using detail::Kink;
using detail::Op;
using detail::TensorSpan;
using detail::Terms;

/// How far from a kink, relative to the tensor's root mean square, two correct f32 runs may fall on different sides.
constexpr double flip_radius = 1e-5;
/// The same for two f64 runs whose constants differ by f32 rounding.
constexpr double snap_radius = 1e-6;

bool is_kink(const Numerics& numerics) { return numerics.kink != Kink::none && numerics.kink != Kink::settled; }

/// How many terms each of an op's sums has. Ours are added in blocks, but a framework that adds them one after another
/// loses about the root of that many ulps.
double terms_per_sum(const Numerics& numerics, TensorSpan inputs, const Tensor& output) {
  if (numerics.terms == Terms::few || inputs[0].count() == 0) return 1;
  const std::int64_t sums = numerics.terms == Terms::per_result ? output.count() : inputs[0].dim(-1);
  return static_cast<double>(inputs[0].count()) / static_cast<double>(sums);
}

/// Only for a result that nothing has seen yet.
template <class Real>
std::span<Real> elements_to_change(const Tensor& fresh) {
  return {reinterpret_cast<Real*>(detail::data_of(fresh).buffer->data()), static_cast<std::size_t>(fresh.count())};
}

/// Other frameworks hold a momentum of 0.999 as a float, and then 1 - momentum is off by a hundred ulps.
Op with_settings_in_f32(Op op) {
  for (const auto& [name, value] : op.attributes()) {
    const auto* real = std::get_if<double>(&value);
    if (real != nullptr) op = op.with_attribute(name, static_cast<double>(static_cast<float>(*real)));
  }
  return op;
}

class Shaker {
 public:
  Shaker(std::uint64_t seed, double flipped_share) : random_(seed), flipped_share_(flipped_share) {}

  Tensors operator()(const Op& op, TensorSpan given) {
    const Numerics numerics = numerics_of(op);
    // What rounding does to an update is allowed for without measuring.
    const bool update = numerics.purpose == Purpose::update;
    const bool inexact = numerics.rounding != Numerics::Rounding::exact && !update;
    Tensors inputs(given.begin(), given.end());
    const bool uncertain =
        inexact || std::ranges::any_of(inputs, [&](const Tensor& input) { return is_uncertain(input); });
    if (flipped_share_ > 0 && is_kink(numerics)) flip(numerics.kink, inputs);
    Tensors outputs = detail::bind_all(update ? with_settings_in_f32(op) : op, inputs);
    for (const Tensor& output : outputs) {
      const void* memory = detail::data_of(output).buffer.get();
      if (uncertain) {
        uncertain_.insert(memory);
      } else {
        uncertain_.erase(memory);
      }
      if (output.dtype() != DType::f32 || output.count() == 0 || !inexact) continue;
      const bool cancels = numerics.rounding == Numerics::Rounding::cancelling;
      // One number for each row, such as a loss, can be far smaller than the few terms that it is left of.
      const bool is_remainder =
          cancels && numerics.terms == Terms::few && !inputs.empty() && output.rank() < inputs[0].rank();
      shake(output, cancels && output.rank() > 1, terms_per_sum(numerics, inputs, output));
      if (is_remainder) shift(output, ulp);
    }
    return outputs;
  }

 private:
  /// Data and random numbers are the same in every run, so a comparison of them never flips.
  bool is_uncertain(const Tensor& tensor) const {
    const detail::TensorData& data = detail::data_of(tensor);
    return tensor.dtype() == DType::f32 && (data.variable != nullptr || uncertain_.contains(data.buffer.get()));
  }

  /// Part of the error is common to a channel, and part to the whole tensor, since a kernel's bias does not average
  /// out.
  void shake(const Tensor& output, bool terms_cancel, double terms) {
    constexpr auto step = static_cast<float>(ulp);
    const float size = terms_cancel ? static_cast<float>(root_mean_square(output)) : 0;
    if (!std::isfinite(size)) return;
    const float drift = step * std::max(1.0F, static_cast<float>(std::sqrt(terms) / 4));
    const float common = drift * random_.next();
    const std::size_t channels = terms > 1 && output.rank() > 0 ? output.dim(-1) : 1;
    std::vector<std::pair<float, float>> scales_and_shifts(channels, {common, 0});
    for (auto& [scale, shift] : scales_and_shifts) {
      scale += terms > 1 ? drift * random_.next() : 0;
      shift = terms > 1 ? drift * size * random_.next() : 0;
    }
    std::size_t channel = 0;
    for (float& value : elements_to_change<float>(output)) {
      const auto [scale, shift] = scales_and_shifts[channel];
      if (!is_whole(value)) value += value * scale + shift + step * (2 * size + std::abs(value)) * random_.next();
      if (++channel == channels) channel = 0;
    }
  }

  void shift(const Tensor& output, double most) {
    for (float& value : elements_to_change<float>(output)) value += static_cast<float>(most) * random_.next();
  }

  bool chosen() { return std::abs(random_.next()) <= flipped_share_; }

  void flip(Kink where, Tensors& inputs) {
    const bool binary = where == Kink::between_operands;
    if (inputs.empty()) return;
    const std::size_t moved = binary && (inputs[1].count() > inputs[0].count() || !is_uncertain(inputs[0])) ? 1 : 0;
    const Tensor x = inputs[moved];
    if (!is_uncertain(x)) return;
    const auto radius = static_cast<float>(flip_radius * root_mean_square(x));
    Tensor flipped;
    if (where == Kink::anywhere) {
      flipped = mapped(x, DType::f32, [&](float value, std::size_t) {
        return is_whole(value) ? value : value + radius / 2 * random_.next();
      });
    } else {
      Tensor kink = binary ? inputs[1 - moved] : scalar(0, DType::f32);
      if (kink.count() > x.count()) return;
      if (kink.count() > 1 && kink.count() < x.count()) kink = broadcast_to(kink, x.shape());
      const std::span<const float> places = kink.values<float>();
      flipped = mapped(x, DType::f32, [&](float value, std::size_t index) {
        const float place = places[places.size() == 1 ? 0 : index];
        return std::abs(value - place) < radius && !is_whole(value) && chosen() ? place + (place - value) : value;
      });
    }
    inputs[moved] = in_place_of(x, flipped);
  }

  CheapRandom random_;
  double flipped_share_;
  /// The memory of results that rounding has touched.
  std::unordered_set<const void*> uncertain_;
};

bool is_wide(const Tensor& tensor) { return tensor.dtype() == DType::f64 && tensor.count() > 0; }

/// A sample of the elements is enough to tell whether two tensors are the same activation.
bool look_alike(const Tensor& left, const Tensor& right, double radius) {
  if (left.count() != right.count()) return false;
  const std::span<const double> ours = left.values<double>();
  const std::span<const double> theirs = right.values<double>();
  const std::size_t stride = ours.size() / 97 + 1;
  for (std::size_t index = 0; index < ours.size(); index += stride) {
    if (!(std::abs(ours[index] - theirs[index]) <= 10 * radius)) return false;
  }
  return true;
}

Interceptor narrowing() {
  return [](const Op& op, TensorSpan inputs) {
    Tensors outputs = detail::bind_all(op, inputs);
    for (const Tensor& output : outputs) {
      if (!is_wide(output)) continue;
      for (double& value : elements_to_change<double>(output)) value = static_cast<float>(value);
    }
    return outputs;
  };
}

Interceptor noting_kinks(Tensors& inputs) {
  return [&inputs](const Op& op, TensorSpan operands) {
    for (const Tensor& operand : operands) {
      if (!is_kink(numerics_of(op)) || !is_wide(operand) || operand.count() == 1) continue;
      inputs.push_back(host_value(operand));
    }
    return detail::bind_all(op, operands);
  };
}

Interceptor following_kinks(const Tensors& inputs) {
  return [&inputs, next = std::size_t{0}](const Op& op, TensorSpan given) mutable {
    Tensors operands(given.begin(), given.end());
    for (Tensor& operand : operands) {
      if (!is_kink(numerics_of(op)) || !is_wide(operand) || operand.count() == 1) continue;
      const double radius = snap_radius * root_mean_square(operand);
      for (std::size_t tried = 0; tried < inputs.size(); ++tried, ++next) {
        const Tensor& other = inputs[next % inputs.size()];
        if (!look_alike(operand, other, radius)) continue;
        const std::span<const double> theirs = other.values<double>();
        operand = in_place_of(operand, mapped(operand, DType::f64, [&](double value, std::size_t index) {
                                return std::abs(value - theirs[index]) <= radius ? theirs[index] : value;
                              }));
        break;
      }
    }
    return detail::bind_all(op, operands);
  };
}

}  // namespace

Hooks hooks_for(const ReplayRequest& request, Tensors& kinks) {
  if (const auto* shake = std::get_if<Shake>(&request.disturbance)) {
    const auto shaker = std::make_shared<Shaker>(shake->seed, shake->flipped_share);
    // Moving the weights gives every op other inputs to round.
    return {.intercept = [shaker](const Op& op, TensorSpan inputs) { return (*shaker)(op, inputs); },
            .data =
                [seed = shake->seed](const Node& node) mutable {
                  seed = seed * 31 + 7;
                  const bool weights = node.in(Group::param) && is_floating(node.data.dtype());
                  return weights ? jittered(node.data, 0.75 * ulp, seed, DType::f32) : node.data;
                }};
  }
  if (std::holds_alternative<F32Products>(request.disturbance))
    return {[](const Op& op, TensorSpan inputs) { return detail::bind_all(with_f32_products(op), inputs); }};
  if (std::holds_alternative<Narrow>(request.disturbance)) {
    return {.intercept = narrowing(), .data = [](const Node& node) { return in_dtype(node.data, DType::f32); }};
  }
  if (const auto* follow = std::get_if<FollowKinks>(&request.disturbance)) return {following_kinks(follow->inputs)};
  return {std::holds_alternative<KeepKinks>(request.disturbance) ? noting_kinks(kinks) : Interceptor()};
}

}  // namespace lockstep::parity
