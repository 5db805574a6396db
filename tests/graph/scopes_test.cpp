#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"
#include "support/same_bits.hpp"

namespace lockstep {
namespace {

using Scopes = BothModes;
LOCKSTEP_IN_BOTH_MODES(Scopes);

struct NoisyBlock : Layer<NoisyBlock> {
  Dense& dense = add<Dense>("dense", {.units = 16});
  BatchNorm& norm = add<BatchNorm>("norm", {.momentum = 0.5});
  Dropout& dropout = add<Dropout>("dropout");

  Tensor forward(const Tensor& x) {
    const Tensors halves = split(relu(norm(dense(x), Phase::train)), 2, 1);
    const Tensor mixed = dropout(concat({halves[1], sin(halves[0])}, 1), Phase::train);
    const Tensor rounded =
        custom_gradient(round(mixed), {mixed},
                        [mixed](const Tensor& dy, const Tensors&, const Tensor&) { return Tensors{dy * cos(mixed)}; });
    return x + rounded * grad(square(tanh(mixed)), mixed);
  }
};

TEST_P(Scopes, RecomputationChangesNoBitOfAnyOrderAndNoStatisticOrDraw) {
  const auto trained = [](bool recomputed) {
    Model model;
    auto& first = model.add<NoisyBlock>("first");
    auto& second = model.add<NoisyBlock>("second");
    Adam adam(model, {.learning_rate = 0.1});
    const auto run = [&](const auto& block) { return recomputed ? recompute(block) : block(); };
    Step step(
        [&](const Tensor& x) {
          const Tensor inner = run([&] { return first(x); });
          const Tensor y = run([&] { return first(run([&] { return second(inner * x); })); });
          adam.minimize(mean(square(y)) + mean(square(grad(y, x))));
        },
        {.mode = GetParam()});
    for (int turn = 0; turn < 3; ++turn) step(Sampler(turn).normal({8, 16}));
    return model.state();
  };
  const std::size_t before = detail::memory_use().live_bytes;
  expect_same_bits(trained(true), trained(false));
  EXPECT_EQ(detail::memory_use().live_bytes, before);
}

/// Beyond what was live before.
std::size_t peak_of(Mode mode, const std::function<Tensor(const Tensor&)>& function) {
  const Tensor x = ones({1 << 16});
  const Variable factor(scalar(1), "factor", Role::parameter);
  detail::reset_peak_memory();
  const std::size_t before = detail::memory_use().live_bytes;
  Step(
      [&] {
        return detail::differentiate(
            {.targets = {function(x * factor)}, .variables = {factor}, .differentiable = false});
      },
      {.mode = mode})();
  return detail::memory_use().peak_bytes - before;
}

Tensor deep_block(Tensor x) {
  for (int layer = 0; layer < 12; ++layer) x = softmax(x);
  return x;
}

TEST_P(Scopes, RecomputationKeepsOneBlocksValuesAtATime) {
  const auto peak = [](bool recomputed) {
    return peak_of(GetParam(), [=](Tensor x) {
      for (int block = 0; block < 12; ++block)
        x = recomputed ? recompute([&] { return deep_block(x); }) : deep_block(x);
      return x;
    });
  };
  EXPECT_LT(peak(true), peak(false) / 4);
}

TEST_P(Scopes, WithoutGradientsNothingIsKeptAndResultsAreConstants) {
  Step step(
      [](const Tensor& x) {
        const auto [squared, same] = without_gradients([&] { return std::pair(x * x, x); });
        return grad(squared * x + same, x);
      },
      {.mode = GetParam()});
  EXPECT_EQ(step(scalar(3)).item(), 9);
  const auto teacher = [](const Tensor& x) { return x * without_gradients([&] { return deep_block(x); }); };
  EXPECT_LT(peak_of(GetParam(), teacher), peak_of(GetParam(), deep_block) / 2);
}

}  // namespace
}  // namespace lockstep
