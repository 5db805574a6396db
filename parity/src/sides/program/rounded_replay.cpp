#include "sides/program/rounded_replay.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/ops.hpp"

namespace lockstep::parity {
namespace {

double relative_error(const Tensor& found, const Tensor& right) {
  return share_of(distance(found, right).rms, root_mean_square(right));
}

/// Puts the elements that rounding has only just carried over a kink back. One flip can move the gradients of a small
/// model as far as damage does, and is none.
void undo_flips(const detail::Op& op, Tensors& inputs, const Tensors& exact, bool gives_floats, double near) {
  const detail::Kink kink = numerics_of(op).kink;
  const bool between = kink == detail::Kink::between_operands;
  if (inputs[0].dtype() != DType::f32 || (kink == detail::Kink::anywhere && gives_floats)) return;
  const auto side_of = [&](const Tensors& x) { return sign(between ? x[0] - x[1] : x[0]); };
  const Tensor flipped =
      kink == detail::Kink::anywhere ? scalar(1, DType::boolean) : not_equal(side_of(inputs), side_of(exact));
  for (std::size_t index = 0; index < (between ? 2U : 1U); ++index) {
    if (flipped.rank() > 0 && flipped.shape() != inputs[index].shape()) continue;
    const Tensor is_near = abs(inputs[index] - exact[index]) <= near * root_mean_square(exact[index]);
    inputs[index] =
        in_place_of(inputs[index], stop_gradient(where(logical_and(flipped, is_near), exact[index], inputs[index])));
  }
}

}  // namespace

double share_of(double part, double whole) {
  return !std::isfinite(whole) || whole == 0 ? 0 : std::isfinite(part) ? part / whole : 1;
}

RoundedReplay::RoundedReplay(const Trace& trace, const ReplayRequest& request) {
  run(trace, request, [](const Place&) { return false; });
}

RoundedReplay::RoundedReplay(const Trace& trace, const ReplayRequest& request, const RoundedReplay& exact,
                             const std::function<bool(const Place&)>& rounds, double near)
    : exact_(&exact), near_(near) {
  run(trace, request, rounds);
}

void RoundedReplay::run(const Trace& trace, const ReplayRequest& request,
                        const std::function<bool(const Place&)>& rounds) {
  const auto intercept = [&](const detail::Op& op, detail::TensorSpan inputs) {
    const bool rounded = is_in_bf16(op) && rounds(place_of(detail::context().site));
    return watched(rounded ? op : with_f32_products(op), {inputs.begin(), inputs.end()});
  };
  results = replay_with(trace, request, {intercept});
}

Tensors RoundedReplay::watched(const detail::Op& op, Tensors inputs) {
  const Numerics numerics = numerics_of(op);
  const bool is_forward = detail::context().recording && numerics.purpose != Purpose::update;
  if (is_forward && !inputs.empty() && numerics.kink != detail::Kink::none && numerics.kink != detail::Kink::settled) {
    Tensors& own = at_kinks_.emplace_back();
    detail::Types types;
    for (const Tensor& input : inputs) {
      types.push_back(input.type());
      if (exact_ == nullptr) own.push_back(host_value(input));
    }
    if (exact_ != nullptr)
      undo_flips(op, inputs, exact_->at_kinks_.at(at_kinks_.size() - 1), is_floating(op.infer(types)[0].dtype), near_);
  }
  Tensors outputs = detail::bind_all(op, inputs);
  if (outputs[0].dtype() != DType::f32) return outputs;
  if (is_forward && outputs[0].rank() > 0) {
    Tensor& kept = values_.emplace_back(host_value(sketch(stop_gradient(outputs[0]))));
    if (exact_ != nullptr)
      forward_error =
          std::max(forward_error, relative_error(std::exchange(kept, {}), exact_->values_.at(values_.size() - 1)));
  } else if (!is_forward && is_in_bf16(op)) {
    const Tensor right = detail::bind_all(with_f32_products(op), inputs)[0];
    backward_error = std::max(backward_error, relative_error(outputs[0], right));
  }
  return outputs;
}

}  // namespace lockstep::parity
