#include <algorithm>
#include <cmath>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/loop.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/initializer.hpp"
#include "lockstep/ops.hpp"
#include "lockstep/step.hpp"
#include "ops/op_table.hpp"
#include "sides/program/replay.hpp"

namespace lockstep::parity {
namespace {

using detail::Numerics;
using detail::Op;

struct Application {
  Op op;
  Tensors inputs;
};

class ApplicationCollector final : public detail::StackedExecutor {
 public:
  explicit ApplicationCollector(std::vector<Application>& found) : found_(found) {}

  Tensors apply(const Op& op, detail::TensorSpan inputs, detail::TypeSpan outputs) override {
    if (!detail::DryRun::active()) {
      // As they are, the tensors of a body would end with its round.
      Tensors& kept = found_.emplace_back(Application{op}).inputs;
      for (const Tensor& input : inputs) kept.push_back(host_value(input));
    }
    return StackedExecutor::apply(op, inputs, outputs);
  }

 private:
  std::vector<Application>& found_;
};

Tensors with_floats(Tensors tensors, const std::function<Tensor(const Tensor&)>& change) {
  for (Tensor& tensor : tensors) {
    if (is_floating(tensor.dtype())) tensor = change(tensor);
  }
  return tensors;
}

bool same_values_in_f32(const Tensors& left, const Tensors& right) {
  return std::ranges::equal(left, right, [](const Tensor& one, const Tensor& other) {
    return same_bits(cast(one, DType::f32), cast(other, DType::f32));
  });
}

/// An exact op gives in f32 what it gives in f64, rounded once.
bool is_exact(Op op, const Tensors& inputs) {
  for (const auto& [name, value] : op.attributes()) {
    const auto* real = std::get_if<double>(&value);
    if (real != nullptr) op = op.with_attribute(name, static_cast<double>(static_cast<float>(*real)));
  }
  const Tensors wide = with_floats(inputs, [](const Tensor& x) { return cast(x, DType::f64); });
  return same_values_in_f32(detail::bind_all(op, inputs), detail::bind_all(op, wide));
}

/// Where all inputs are `place`, a smooth op's second difference is of the order of the step's square.
bool bends_at(double place, const Op& op, const Tensors& inputs) {
  constexpr double step = 1e-7;
  const auto at = [&](double distance) {
    Sampler sampler(3);
    return detail::bind_all(op, with_floats(inputs, [&](const Tensor& x) {
                              return place + distance * cast(sampler.normal(x.shape()), DType::f64);
                            }));
  };
  const Tensors behind = at(-step);
  const Tensors middle = at(0);
  const Tensors ahead = at(step);
  for (std::size_t index = 0; index < middle.size(); ++index) {
    // A cast to f32 rounds by more than the step.
    if (middle[index].dtype() == DType::f32) continue;
    const auto wide = [&](const Tensors& outputs) { return cast(outputs[index], DType::f64); };
    const double bend = sum(abs(wide(behind) + wide(ahead) - 2 * wide(middle))).item();
    if (std::isfinite(bend) && bend > 0.01 * step * static_cast<double>(middle[index].count())) return true;
  }
  return false;
}

std::string_view false_claim_of(const Op& op, const Tensors& inputs) {
  const std::optional<Numerics> claimed = op.numerics();
  if (!claimed) return "declares no numerics";
  if (claimed->rounding == Numerics::Rounding::exact && !is_exact(op, inputs)) return "is not exact";
  if (claimed->commutes &&
      !same_values_in_f32(detail::bind_all(op, inputs), detail::bind_all(op, Tensors{inputs[1], inputs[0]}))) {
    return "does not commute";
  }
  const auto bends = [&](double place) { return bends_at(place, op, inputs); };
  return claimed->kink == detail::Kink::none && (bends(0) || bends(0.5) || bends(1)) ? "has a kink" : "";
}

}  // namespace

std::string false_claim(const OpFunction& function, const Tensors& inputs) {
  std::string found;
  Step(
      [&] {
        std::vector<Application> applications;
        {
          const ApplicationCollector collector(applications);
          function(inputs);
        }
        for (const auto& [op, operands] : applications) {
          if (const std::string_view claim = false_claim_of(op, operands); !claim.empty())
            found = detail::text("the op ", op.name(), ' ', claim);
        }
      },
      {.mode = Mode::eager})();
  return found;
}

}  // namespace lockstep::parity
