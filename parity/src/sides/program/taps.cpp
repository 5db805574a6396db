#include "sides/program/taps.hpp"

#include <algorithm>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/grad.hpp"

namespace lockstep::parity {
namespace {

/// (value, order) -> (value, order)
struct Tap {
  /// Equal only for equal listeners.
  std::string label;
  std::function<Tensor(const Tensor&)> listener;

  std::string_view name() const { return "tap"; }
  void attributes(detail::AttributeVisitor& visit) { visit("label", label); }
  detail::Traits traits() const { return {.differentiable_outputs = 0}; }
  detail::Types infer(detail::TypeSpan inputs) const { return {inputs[0], inputs[1]}; }
  detail::Kernel prepare(detail::TypeSpan inputs, detail::TypeSpan /*outputs*/) const {
    const auto run = [listen = listener, type = inputs[0]](const detail::Operands& operands) {
      const detail::OutsideStep outside;
      const Tensor seen = detail::fill_tensor(type, [&](std::span<std::byte> bytes) {
        std::copy_n(operands.input<std::byte>(0), bytes.size(), bytes.data());
      });
      const Tensor result = listen(seen);
      std::ranges::copy(result.bytes(), operands.output<std::byte>(0));
      *operands.output<bool>(1) = false;
    };
    return {.run = run, .overwrites = {{0, 0}, {1, 1}}};
  }
};

}  // namespace

void Taps::begin_turn(Values given, DType dtype) {
  given_ = std::move(given);
  // A tap's kernel can run no op.
  for (auto& [key, gradient] : given_) gradient = in_dtype(gradient, dtype);
  updates_.clear();
  received_.clear();
}

Values Taps::end_turn() {
  given_.clear();
  return std::exchange(received_, {});
}

void Taps::begin_call() {
  received_in_call_.clear();
  updates_in_call_.clear();
  rounds_.clear();
}

std::vector<int> Taps::end_call() {
  received_.merge(received_in_call_);
  for (const auto& [parameter, count] : updates_in_call_) updates_[parameter] += count;
  return std::exchange(rounds_, {});
}

Tensor Taps::tap(std::string label, const Tensor& value, Listener listener) {
  label += detail::text(" of ", reinterpret_cast<std::uintptr_t>(this));
  const Tensors results = detail::bind_all(Tap{std::move(label), std::move(listener)}, Tensors{value, order_.value()});
  order_.assign(results[1]);
  return results[0];
}

void Taps::tap_round(int number) {
  const detail::OpenRound& round = *detail::context().round;
  if (round.dry) return;
  // In eager mode every round has another number, and so would need another kernel.
  if (round.body == 0) return rounds_.push_back(number);
  tap(detail::text("round ", number), order_.value(), [this, number](const Tensor& value) {
    rounds_.push_back(number);
    return value;
  });
}

Tensor Taps::receive(const Key& parameter, const Tensor& gradient) {
  const Key key = gradient_key(parameter, updates_[parameter] + ++updates_in_call_[parameter]);
  received_in_call_.emplace(key, gradient);
  const Tensor* given = find(given_, key);
  return given != nullptr && given->type() == gradient.type() ? *given : gradient;
}

Tensor Taps::tap_gradient(const Key& parameter, const Tensor& gradient) {
  return tap(to_string(parameter), gradient, [this, parameter](const Tensor& own) { return receive(parameter, own); });
}

Tensor Taps::on_host(const Key& parameter, const Tensor& gradient) {
  const detail::OutsideStep outside;
  begin_call();
  const Tensor applied = receive(parameter, gradient);
  end_call();
  return stop_gradient(applied);
}

}  // namespace lockstep::parity
