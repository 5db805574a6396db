#include <cmath>

#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

/// weight * x, with a weight that starts at 1.
struct Scale : Layer<Scale> {
  Variable weight = parameter("weight", {}, initializers::ones());

  Tensor forward(const Tensor& x) const { return weight * x; }
};

struct Training : BothModes {
  Model model{{.dtype = DType::f64}};
  Scale& a = model.add<Scale>("a");
  Scale& b = model.add<Scale>("b");

  /// A step that gives `function` a scalar.
  auto step_of(const std::function<void(const Tensor&)>& function) const {
    return Step(function, {.mode = GetParam()});
  }
  static Tensor number(double value) { return scalar(value, DType::f64); }
};
LOCKSTEP_IN_BOTH_MODES(Training);

TEST_P(Training, StateHasNamesThatFollowFromTheOrderOfConstruction) {
  Adam first(a, {.schedule = schedules::constant()});
  Adam second({a, b});
  step_of([&](const Tensor& x) { second.minimize(b(a(x))); })(number(1));
  step_of([&](const Tensor& x) { first.minimize(a(x)); })(number(-2));
  std::vector<std::string> names;
  for (const auto& entry : model.state()) names.push_back(entry.first);
  EXPECT_THAT(names, UnorderedElementsAre("param/a/weight", "param/b/weight", "opt/a/weight/m", "opt/a/weight/v",
                                          "opt/a/weight/step", "opt/a/weight/m2", "opt/a/weight/v2",
                                          "opt/a/weight/step2", "opt/b/weight/m", "opt/b/weight/v", "opt/b/weight/step",
                                          "control/a/optimizer/learning_rate", "control/a/optimizer/step",
                                          "control/a/optimizer2/learning_rate"));
  EXPECT_DOUBLE_EQ(model.variable("a/weight/m").item(), -0.2);
  EXPECT_DOUBLE_EQ(model.variable("a/weight/m2").item(), 0.1);
}

TEST_P(Training, OverlappingModulesGetOneUpdate) {
  SGD sgd({a, model}, {.learning_rate = 0.25});
  step_of([&](const Tensor& x) { sgd.minimize(b(a(x))); })(number(1));
  EXPECT_EQ(a.weight.item(), 0.75);
}

TEST_P(Training, AFrozenLayerKeepsItsWeightsAndSlotsUntilItIsThawed) {
  SGD sgd(model, {.learning_rate = 1, .momentum = 0.5});
  auto step = step_of([&](const Tensor& x) { sgd.minimize(a(x) + b(x)); });
  step(number(1));
  a.freeze();
  step(number(1));
  EXPECT_EQ(a.weight.item(), 0);
  EXPECT_EQ(b.weight.item(), -1.5);
  b.freeze();
  step(number(1));
  model.thaw();
  step(number(1));
  EXPECT_EQ(a.weight.item(), -1.5);
  EXPECT_EQ(b.weight.item(), -3.25);
}

TEST_P(Training, AnUnreachedParameterIsAnErrorOrZeroOrSkipped) {
  const auto run = [&](Unreached unreached) {
    SGD sgd(model, {.learning_rate = 0.5, .l2_penalty = 1, .unreached = unreached});
    step_of([&](const Tensor& x) { sgd.minimize(a(x)); })(number(1));
    return b.weight.item();
  };
  EXPECT_THAT(error_of([&] { run(Unreached::error); }), AllOf(HasSubstr("b/weight"), HasSubstr("training_test.cpp")));
  EXPECT_EQ(run(Unreached::skip), 1);
  EXPECT_EQ(run(Unreached::zeros), 0.5);
}

TEST_P(Training, AScheduleAndANewRateNeedNoNewTrace) {
  SGD sgd(a, {.learning_rate = 0.1, .schedule = [](const Tensor& step) { return 1 / (step + 1); }});
  auto step = step_of([&](const Tensor& x) { sgd.minimize(a(x)); });
  EXPECT_EQ(sgd.learning_rate().item(), 0.1);
  step(number(1));
  step(number(1));
  sgd.set_learning_rate(0.6);
  step(number(1));
  EXPECT_DOUBLE_EQ(a.weight.item(), 1 - 0.1 - 0.05 - 0.2);
  EXPECT_EQ(sgd.learning_rate().item(), 0.15);
  EXPECT_EQ(step.trace_count(), GetParam() == Mode::graph ? 1 : 0);
}

TEST(Schedules, CosineDecayKeepsItsLastValue) {
  EXPECT_FLOAT_EQ(schedules::cosine_decay(10, 0.25)(scalar(17)).item(), 0.25F);
}

TEST_P(Training, KerasEpsilonsLieElsewhere) {
  RMSprop rmsprop(a, {.learning_rate = 1, .rho = 0.75, .epsilon = 3});
  AdamW adam(b, {.learning_rate = 1,
                 .beta2 = 0.75,
                 .epsilon = 3,
                 .epsilon_place = AdamEpsilon::before_correction,
                 .weight_decay = 0.5});
  step_of([&](const Tensor& x) {
    rmsprop.minimize(a(x));
    adam.minimize(b(x));
  })(number(2));
  EXPECT_DOUBLE_EQ(a.weight.item(), 1 - 2 / std::sqrt(1 + 3));
  EXPECT_DOUBLE_EQ(b.weight.item(), 0.5 - 0.5 * 2 / (1 + 3));
}

TEST_P(Training, OptimizersRefuseBadOptionsAndGradients) {
  Model other;
  SGD sgd(a);
  SGD scheduled(b, {.schedule = [](const Tensor&) { return ones({2}); }});
  const Tensor one = number(1);
  const std::vector<std::pair<std::function<void()>, std::string>> rows{
      {[&] { const Adam adam(a, {.beta2 = 1}); }, "[adam] beta2 must lie in [0, 1), but is 1 (tests/layers/"},
      {[&] { const SGD made(a, {.nesterov = true}); }, "nesterov needs a momentum"},
      {[&] { const RMSprop made(a, {.learning_rate = -1}); }, "learning_rate must be finite and at least 0"},
      {[&] { const SGD made({a, other}); }, "must belong to one model"},
      {[&] { step_of([&](const Tensor&) { const SGD made(a); })(one); }, "must be made outside a step"},
      {[&] { sgd.set_learning_rate(NAN); }, "learning_rate must be finite"},
      {[&] { sgd.apply({{b.weight, one}}); }, "param/b/weight is not a parameter of the modules"},
      {[&] { sgd.apply({{a.weight, one}, {a.weight, one}}); }, "has two gradients"},
      {[&] { sgd.apply({{a.weight, ones({1})}}); }, "is f64[], but its gradient is f32[1]"},
      {[&] { scheduled.learning_rate(); }, "must return f64[], but returned f64[2]"},
      {[&] { schedules::warm_up(0); }, "steps must be at least 1"},
      {[&] { clip_by_global_norm({}, 0); }, "limit must be finite and above 0"},
  };
  for (const auto& [action, part] : rows) EXPECT_THAT(error_of(action), HasSubstr(part));
  EXPECT_EQ(a.weight.item(), 1);
}

TEST_P(Training, ClippingScalesOnlyWhatIsTooLong) {
  const auto clipped = [&](double first, double second) {
    const Gradients result = clip_by_global_norm({{a.weight, number(first)}, {b.weight, number(second)}}, 10);
    return std::vector{result[0].value.item(), result[1].value.item()};
  };
  EXPECT_THAT(clipped(12, -16), ElementsAre(6, -8));
  EXPECT_THAT(clipped(3, 4), ElementsAre(3, 4));
  EXPECT_THAT(clipped(0, 0), ElementsAre(0, 0));
}

TEST_P(Training, AccumulationWeighsBatchesAndForgetsFrozenParameters) {
  SGD sgd(model, {.learning_rate = 1});
  GradientAccumulator accumulator(model);
  Step add([&](const Tensor& x) { accumulator.add(sgd.gradients(mean(a(x) + b(x))), static_cast<double>(x.count())); },
           {.mode = GetParam()});
  Step update([&] { sgd.apply(accumulator.take()); }, {.mode = GetParam()});
  add(from_values({1, 2, 3}, {3}, DType::f64));
  add(from_values({10}, {1}, DType::f64));
  b.freeze();
  update();
  b.thaw();
  update();
  EXPECT_EQ(a.weight.item(), 1 - 4);
  EXPECT_EQ(b.weight.item(), 1);
}

TEST_P(Training, AccumulationLeavesOutWhatGotNoGradientOrNoWeight) {
  AdamW adam(model, {.learning_rate = 0.1, .epsilon = 0, .weight_decay = 0.5, .unreached = Unreached::skip});
  GradientAccumulator accumulator(model);
  auto& metric = model.add<Mean>("metric");
  Step train(
      [&](const Tensor& x, bool first, double weight, bool update) {
        const Tensors both{a(x), b(x)};
        accumulator.add(adam.gradients(both[first ? 0 : 1]), weight);
        metric.update(x, weight);
        if (update) adam.apply(accumulator.take());
      },
      {.mode = GetParam()});
  const Tensor one = scalar(1, DType::f64);
  train(one * NAN, true, 0, false);
  train(one, true, 1, true);
  for (int update = 0; update < 3; ++update) {
    train(one * INFINITY, true, 0, false);
    train(one, false, 1, true);
  }
  EXPECT_NEAR(a.weight.item(), 1 * 0.95 - 0.1, 1e-12);
  EXPECT_NEAR(b.weight.item(), ((1 * 0.95 - 0.1) * 0.95 - 0.1) * 0.95 - 0.1, 1e-12);
  EXPECT_EQ(metric.result().item(), 1);
}

TEST_P(Training, AnOptimizerCannotTakeTheSlotOfAnAverage) {
  struct Averaging : Optimizer {
    explicit Averaging(Module& module) : Optimizer("averaging", module, 1, {}, Unreached::error, {}) {}
    void update(const Variable& parameter, const Tensor& /*gradient*/, const Tensor& /*rate*/) override {
      slot(parameter, "average", parameter.type());
    }
  };
  Averaging optimizer(a);
  WeightAverage average(a);
  auto step = step_of([&](const Tensor& x) {
    optimizer.minimize(a(x));
    average.update();
  });
  EXPECT_THAT(error_of([&] { step(scalar(1, DType::f64)); }), HasSubstr("average is in use by a/optimizer"));
}

TEST_P(Training, AveragedWeightsAreUsedAndRestored) {
  WeightAverage average(a, {.momentum = 0.75});
  const auto averaged = [&] {
    double value = 0;
    average.use([&] { value = a.weight.item(); });
    return value;
  };
  auto step = step_of([&](const Tensor& x) {
    a.weight.assign(x);
    average.update();
  });
  EXPECT_EQ(averaged(), 1);
  step(number(4));
  step(number(8));
  EXPECT_THROW(average.use([] { throw Error("stop"); }), Error);
  EXPECT_EQ(averaged(), 5);
  EXPECT_EQ(a.weight.item(), 8);
}

TEST_P(Training, ARunningMeanCountsEveryElement) {
  auto& accuracy = model.add<Mean>("accuracy");
  auto step = step_of([&](const Tensor& x) { accuracy.update(x > 0); });
  EXPECT_EQ(accuracy.result().item(), 0);
  step(from_values({1, -1, 1}, {3}));
  step(from_values({1}, {1}));
  EXPECT_EQ(accuracy.result().item(), 0.75);
  accuracy.reset();
  accuracy.update(scalar(2), 3);
  accuracy.update(scalar(6));
  EXPECT_EQ(accuracy.result().item(), 3);
}

TEST(Losses, RefuseToBroadcast) {
  const Tensor column = ones({4, 1});
  const Tensor row = ones({4});
  const auto mismatch = HasSubstr("the prediction is f32[4, 1], but the target is f32[4] (tests/layers/");
  EXPECT_THAT(error_of([&] { squared_error(column, row); }), mismatch);
  EXPECT_THAT(error_of([&] { absolute_error(column, row); }), mismatch);
  EXPECT_THAT(error_of([&] { huber_error(column, row); }), mismatch);
  EXPECT_THAT(error_of([&] { binary_cross_entropy(column, row); }), mismatch);
  EXPECT_THAT(error_of([&] { categorical_cross_entropy(column, row); }), mismatch);
  EXPECT_THAT(error_of([&] { sparse_cross_entropy(column, zeros({4, 1}, DType::i64)); }),
              HasSubstr("need labels i64[4]"));
  EXPECT_THROW(sparse_cross_entropy(column, ones({4}, DType::i64)), Error);
}

TEST(Losses, StayExactForExtremeLogits) {
  EXPECT_FLOAT_EQ(binary_cross_entropy(scalar(-200), 1).item(), 200);
  EXPECT_FLOAT_EQ(binary_cross_entropy(scalar(30), 1).item(), std::exp(-30.0F));
  EXPECT_FLOAT_EQ(sparse_cross_entropy(from_values({0, -INFINITY, 0}, {3}), scalar(2, DType::i64)).item(),
                  std::log(2.0F));
}

TEST_P(Training, HuberErrorHasCurvatureOneAtZeroAndNoneBeyondDelta) {
  Step step([](const Tensor& x) { return grad(grad(huber_error(x, 0, 2, Reduction::sum), x), x); },
            {.mode = GetParam()});
  EXPECT_THAT(step(from_values({0, 1, -3}, {3})).to_vector(), ElementsAre(1, 1, 0));
}

TEST_P(Training, GroupsHaveTheirOwnRateAndDecay) {
  const Variable matrix = model.parameter("matrix", {1, 1}, initializers::ones());
  AdamW adam(model, {.learning_rate = 0.1, .epsilon = 0, .weight_decay = 0.5});
  adam.add_group({.contains = is_within(a), .rate_factor = 2});
  adam.add_group({.contains = is_bias_or_norm, .weight_decay = 0});
  step_of([&](const Tensor& x) { adam.minimize(a(x) + b(x) + matrix); })(number(1));
  EXPECT_NEAR(a.weight.item(), 1 - 0.2 * 0.5 - 0.2, 1e-12);
  EXPECT_NEAR(b.weight.item(), 1 - 0.1, 1e-12);
  EXPECT_NEAR(matrix.item(), 1 - 0.1 * 0.5 - 0.1, 1e-12);
  EXPECT_THAT(error_of([&] { adam.add_group({is_bias_or_norm}); }), HasSubstr("before the first update"));
}

TEST_P(Training, AStepThatIsNotFiniteIsSkippedWithAllItsState) {
  SGD sgd(a, {.learning_rate = 1, .momentum = 0.5, .schedule = schedules::exponential_decay(1, 0.5)});
  GradientAccumulator accumulator(a);
  auto step = step_of([&](const Tensor& x) {
    const Gradients gradients = sgd.gradients(a(x));
    update_if(all_finite(gradients), [&] { sgd.apply(gradients); });
  });
  for (const double x : {1.0, double{NAN}, double{INFINITY}, 2.0}) step(number(x));
  EXPECT_EQ(a.weight.item(), 1 - 1 - 0.5 * 2.5);
  auto steering = step_of([&](const Tensor& x) { update_if(x > 0, [&] { accumulator.add(sgd.gradients(a(x))); }); });
  EXPECT_THAT(error_of([&] { steering(number(1)); }), HasSubstr("cannot depend on a tensor"));
}

TEST_P(Training, GradientsPassBetweenStepsAndAreWeighedByTensors) {
  SGD sgd(a, {.learning_rate = 1});
  GradientAccumulator accumulator(a);
  Step compute([&](const Tensor& x) { return sgd.gradients(a(x)); }, {.mode = GetParam()});
  Step add(
      [&](const Gradients& gradients, const std::optional<Tensor>& count) -> std::optional<Tensor> {
        if (count) accumulator.add(gradients, *count);
        return count;
      },
      {.mode = GetParam()});
  for (const auto& [x, count] : {std::pair(2.0, 3), std::pair(double{NAN}, 0), std::pair(10.0, 1)}) {
    EXPECT_EQ(add(compute(number(x)), scalar(count, DType::i64))->item(), count);
  }
  EXPECT_FALSE(add(compute(number(99)), std::nullopt).has_value());
  EXPECT_EQ(add.trace_count(), GetParam() == Mode::graph ? 2 : 0);
  sgd.apply(accumulator.take());
  EXPECT_EQ(a.weight.item(), 1 - 4);
}

}  // namespace
}  // namespace lockstep
