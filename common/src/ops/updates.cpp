#include "lockstep/detail/updates.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/adam.hpp"
#include "lockstep/detail/executor.hpp"
#include "ops/elementwise.hpp"
#include "ops/sparse_update.hpp"
#include "ops/support.hpp"

namespace lockstep::detail {
namespace {

/// (moving mean, moving variance, mean, variance, count) -> (moving mean, moving variance)
struct UpdateMoments {
  static constexpr std::string_view name = "update_moments";
  double momentum;
  StoredVariance stored;

  void attributes(AttributeVisitor& visit) {
    static constexpr std::array<std::string_view, 2> variances{"corrected", "biased"};
    visit("momentum", momentum);
    visit("stored_variance", stored, variances);
  }
  Numerics numerics() const { return inexact_op.with(Purpose::update); }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs);
    for (const Type& moment : inputs.first(4))
      require(moment == inputs[0], "the moments are ", inputs[0], " and ", moment);
    require(inputs[4].shape.count() == 1, "the count must be one number, not ", inputs[4].shape);
    return {inputs[0], inputs[1]};
  }
  Tensors gradient(const Backward& backward) const {
    const auto plain = [&](const Tensors& in) -> Tensors {
      const Tensor variance = stored == StoredVariance::biased ? in[3] : in[3] * in[4] / maximum(in[4] - 1, 1);
      return {lerp(in[2], in[0], momentum), lerp(variance, in[1], momentum)};
    };
    return pull_back(plain, backward.inputs, backward.gradients, backward.wanted);
  }

  template <class Real>
  void run(const Operands& operands, std::int64_t channels) const {
    const double count = *operands.input<Real>(4);
    const double correction = stored == StoredVariance::biased ? 1 : count / std::max(count - 1, 1.0);
    for (const std::size_t moment : {0, 1}) {
      const Real* moving = operands.input<Real>(moment);
      const Real* batch = operands.input<Real>(moment + 2);
      const double share = (1 - momentum) * (moment == 1 ? correction : 1);
      std::transform(moving, moving + channels, batch, operands.output<Real>(moment), [&](double kept, double added) {
        // A momentum of 0 or 1 leaves one side out, whatever it holds.
        const auto mixed = static_cast<Real>((momentum == 0 ? 0 : momentum * kept) + (share == 0 ? 0 : share * added));
        if (std::isnan(mixed)) return std::numeric_limits<Real>::quiet_NaN();
        return std::fpclassify(mixed) == FP_SUBNORMAL ? 0 : mixed;
      });
    }
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const auto typed_run = is_fast(inputs) ? &UpdateMoments::run<float> : &UpdateMoments::run<double>;
    return {.run = [op = *this, typed_run, channels = inputs[0].shape.count()](
                       const Operands& operands) { (op.*typed_run)(operands, channels); },
            .overwrites = {{0, 0}, {1, 1}}};
  }
};

/// (weight, m, v, step, gradient, rate) -> (weight, m, v, step)
struct AdamOp {
  static constexpr std::string_view name = "adam";
  AdamSettings settings;
  /// Set only by a graph pass, after all gradients are taken.
  bool sparse = false;

  void attributes(AttributeVisitor& visit) {
    visit("beta1", settings.beta1);
    visit("beta2", settings.beta2);
    visit("epsilon", settings.epsilon);
    visit("weight_decay", settings.weight_decay);
    visit("epsilon_before_correction", settings.epsilon_before_correction);
    if (sparse) visit("sparse", sparse);
  }
  Numerics numerics() const { return inexact_op.with(Purpose::update); }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Types infer(TypeSpan inputs) const {
    const Type& weight = inputs[0];
    require_floats(inputs.first(1));
    for (const int index : {1, 2, 4})
      require(inputs[index] == weight, inputs[index], " does not fit the weight ", weight);
    require(inputs[3] == Type{DType::i64, {}}, "the step must be an i64 scalar, not ", inputs[3]);
    require(inputs[5] == Type{weight.dtype, {}}, "the rate must be a scalar of ", weight.dtype, ", not ", inputs[5]);
    return {weight, weight, weight, inputs[3]};
  }
  Tensors gradient(const Backward& backward) const {
    const auto plain = [&](const Tensors& in) -> Tensors {
      const Tensor& rate = in[5];
      const Tensor time = cast(in[3] + 1, rate.dtype());
      const Tensor m = lerp(in[4], in[1], settings.beta1);
      const Tensor v = lerp(square(in[4]), in[2], settings.beta2);
      const Tensor root = sqrt(1 - pow(settings.beta2, time));
      const Tensor spread =
          settings.epsilon_before_correction ? (sqrt(v) + settings.epsilon) / root : sqrt(v) / root + settings.epsilon;
      const Tensor change = rate / (1 - pow(settings.beta1, time)) * m / spread;
      return {in[0] * (1 - rate * settings.weight_decay) - change, m, v};
    };
    return pull_back(plain, backward.inputs, backward.gradients, backward.wanted);
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    if (sparse) {
      const std::int64_t count = inputs.back().shape.count();
      const std::int64_t width = inputs[gradient_input].shape.count() / count;
      return kernels::sparse_adam(settings, inputs[0].shape.count() / width, width, count);
    }
    return (is_fast(inputs) ? kernels::adam : reference::adam)(settings, inputs[0].shape.count());
  }
};

}  // namespace

std::optional<Op> with_sparse_gradient(const Op& op) {
  const auto* adam = op.as<AdamOp>();
  if (adam == nullptr) return std::nullopt;
  return AdamOp{adam->settings, true};
}

Tensor flush_denormals(const Tensor& x) { return bind(Elementwise{Function::flush_denormals}, {x}); }

Moments update_moments(const Moments& moving, const Moments& batch, const Tensor& count, double momentum,
                       StoredVariance stored) {
  const Tensors updated = bind_all(UpdateMoments{momentum, stored},
                                   std::array{moving.mean, moving.variance, batch.mean, batch.variance, count});
  return {updated[0], updated[1]};
}

AdamState adam_update(const AdamState& state, const Tensor& gradient, const Tensor& rate,
                      const AdamSettings& settings) {
  const Tensors updated =
      bind_all(AdamOp{settings}, std::array{state.weight, state.m, state.v, state.step, gradient, rate});
  return {updated[0], updated[1], updated[2], updated[3]};
}

void apply_adam(Variables state, const Tensor& gradient, const Tensor& rate, const AdamSettings& settings) {
  bind_update({AdamOp{settings}, std::move(state), {gradient, rate}});
}

}  // namespace lockstep::detail
