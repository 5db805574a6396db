#include <algorithm>
#include <cmath>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ControlFlow : public BothModes {
 protected:
  template <class Function>
  auto step_of(Function function) const {
    return Step(std::move(function), {.mode = GetParam()});
  }

  static Tensor wide(double value) { return scalar(value, DType::f64); }
  static Tensor whole(std::int64_t value) { return scalar(value, DType::i64); }
  static Tensor list(const std::vector<double>& values) { return from_values(values, {std::ssize(values)}); }

  /// `y` and its first three derivatives.
  static Tensor derivatives(Tensor y, const Tensor& x) {
    Tensors all{y};
    for (int order = 0; order < 3; ++order) all.push_back(y = grad(y, x, Unreached::zeros));
    return stack(all, 0);
  }

  static Tensor power_by_loop(const Tensor& x, const Tensor& exponent) {
    return while_loop([&](const Tensors& state) { return state[1] < exponent; },
                      [&](const Tensors& state) { return Tensors{state[0] * x, state[1] + 1}; },
                      Tensors{ones_like(x), whole(0)})[0];
  }

  Model model{{.seed = 1}};
};
LOCKSTEP_IN_BOTH_MODES(ControlFlow);

TEST_P(ControlFlow, ABranchHasTheDerivativesOfTheSideThatIsTaken) {
  auto step = step_of([](const Tensor& x) {
    return derivatives(cond(x > 0, [&] { return x * x * x; }, [&] { return x * x * 5; }), x);
  });
  EXPECT_THAT(step(wide(2)).to_vector(), ElementsAre(8, 12, 12, 6));
  EXPECT_THAT(step(wide(-1)).to_vector(), ElementsAre(5, -10, 10, 0));
  EXPECT_LE(step.compile_count(), 1);
}

TEST_P(ControlFlow, OnePlanServesALoopWhateverItsNumberOfRounds) {
  auto step =
      step_of([](const Tensor& x, const Tensor& exponent) { return derivatives(power_by_loop(x, exponent), x); });
  EXPECT_THAT(step(wide(2), whole(0)).to_vector(), ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(step(wide(2), whole(1)).to_vector(), ElementsAre(2, 1, 0, 0));
  EXPECT_THAT(step(wide(2), whole(5)).to_vector(), ElementsAre(32, 80, 160, 240));
  EXPECT_THAT(step(wide(1), whole(3000)).to_vector(), ElementsAre(1, 3000, 3000. * 2999, 3000. * 2999 * 2998));
  EXPECT_LE(step.trace_count(), 1);
}

TEST_P(ControlFlow, AScanEvaluatesAPolynomialFromEitherEnd) {
  auto step = step_of([](const Tensor& x, const Tensor& coefficients, bool reverse) {
    const auto [value, partial] =
        scan([&](const Tensor& total, const Tensor& coefficient) { return std::pair(total * x + coefficient, total); },
             scalar(0), coefficients, {.reverse = reverse});
    return Tensors{derivatives(value, x), partial, grad(value, coefficients)};
  });
  // x^3 + 2 x^2 + 3 x + 4, and 4 x^3 + 3 x^2 + 2 x + 1.
  const Tensors forward = step(scalar(2), list({1, 2, 3, 4}), false);
  EXPECT_THAT(forward[0].to_vector(), ElementsAre(26, 23, 16, 6));
  EXPECT_THAT(forward[1].to_vector(), ElementsAre(0, 1, 4, 11));
  EXPECT_THAT(forward[2].to_vector(), ElementsAre(8, 4, 2, 1));
  const Tensors backward = step(scalar(2), list({1, 2, 3, 4}), true);
  EXPECT_THAT(backward[0].to_vector(), ElementsAre(49, 62, 54, 24));
  EXPECT_THAT(backward[1].to_vector(), ElementsAre(24, 11, 4, 0));
}

TEST_P(ControlFlow, AScanOfNothingGivesItsFirstStateAndEmptyOutputs) {
  const auto run = [](const Tensor& first, const Tensor& xs) {
    return scan([](const Tensor& state, const Tensor& x) { return std::pair(state + x, tile(x, {2})); }, first, xs);
  };
  auto step = step_of([&](const Tensor& first, const Tensor& xs) {
    const auto [last, outputs] = run(first, xs);
    return Tensors{last, outputs, grad(sum(last) + sum(outputs), first), grad(sum(last), xs)};
  });
  const Tensors found = step(list({1, 2, 3}), zeros({0, 3}));
  EXPECT_THAT(found[0].to_vector(), ElementsAre(1, 2, 3));
  EXPECT_EQ(found[1].shape(), (Shape{0, 6}));
  EXPECT_THAT(found[2].to_vector(), ElementsAre(1, 1, 1));
  EXPECT_EQ(found[3].shape(), (Shape{0, 3}));
  EXPECT_EQ(run(list({1, 2, 3}), zeros({0, 3})).second.shape(), (Shape{0, 6}));
}

TEST_P(ControlFlow, LoopsNestAndTakeAnyTree) {
  auto step = step_of([](const Tensor& x, const Tensor& exponents) {
    const auto [state, outputs] = scan(
        [&](const Named& now, const std::tuple<Tensor>& slices) {
          const Tensor& exponent = std::get<0>(slices);
          const Tensor term = cond(exponent > 0, [&] { return power_by_loop(x, exponent); }, [&] { return -x; });
          return std::pair(Named{{"sum", now.at("sum") + term}}, std::optional(term));
        },
        Named{{"sum", wide(0)}}, std::tuple(exponents));
    return Tensors{derivatives(state.at("sum"), x), outputs.value()};
  });
  const Tensors found = step(wide(2), from_values({3, 0, 4}, {3}, DType::i64));
  EXPECT_THAT(found[0].to_vector(), ElementsAre(22, 43, 60, 54));
  EXPECT_THAT(found[1].to_vector(), ElementsAre(8, -2, 16));
}

TEST_P(ControlFlow, ABranchThatIsNotTakenHasNoEffect) {
  auto& noise = model.add<Random>("noise");
  const Variable written(scalar(1));
  auto step = step_of([&](const Tensor& x, const Tensor& index) {
    const Tensor y = cond(
        x > 0,
        [&] {
          written.assign(written + 1);
          return sqrt(x) + gather(list({1, 2}), index) + noise.uniform({}) * 0;
        },
        [&] { return x * 3; });
    return stack({y, grad(y, x)}, 0);
  });
  EXPECT_THAT(step(scalar(-4), whole(7)).to_vector(), ElementsAre(-12, 3));
  EXPECT_THAT(step(scalar(0), whole(7)).to_vector(), ElementsAre(0, 3));
  EXPECT_EQ(written.item(), 1);
  EXPECT_EQ(noise.variable("draws").item(), 0);
  EXPECT_THAT(step(scalar(4), whole(1)).to_vector(), ElementsAre(4, 0.25));
  EXPECT_THAT(error_of([&] { step(scalar(4), whole(7)); }),
              AllOf(::testing::StartsWith("[gather] "), HasSubstr("control_flow_test.cpp")));
  EXPECT_EQ(written.item(), 2);
  EXPECT_EQ(noise.variable("draws").item(), 1);
}

TEST_P(ControlFlow, ABranchThatIsNotTakenMakesItsLayersAndGivesThemZeros) {
  auto& used = model.add<Dense>("used", {.units = 1});
  auto& spare = model.add<Dense>("spare", {.units = 1});
  auto& idle = model.add<Dense>("idle", {.units = 1});
  auto step = step_of([&](const Tensor& x) {
    const auto [y, ignored] = cond(
        sum(x) > 0, [&] { return std::pair(used(x), idle(x)); },
        [&] { return std::pair(spare(x), sum(x, 1, KeepAxes::yes)); });
    EXPECT_FALSE(grad(y, idle.variable("kernel"), Unreached::skip).defined());
    return grad(y, Variables{used.variable("kernel"), spare.variable("kernel")});
  });
  const Tensors found = step(from_values({1, 2}, {1, 2}));
  EXPECT_THAT(found[0].to_vector(), ElementsAre(1, 2));
  EXPECT_TRUE(same_bits(found[1], zeros({2, 1})));
}

TEST_P(ControlFlow, WhatOnlyTheConditionUsesPutsNoNanIntoAGradient) {
  // The last distance is exactly 0, where a root has no slope.
  auto step = step_of([](const Tensor& target) {
    const Tensors last =
        while_loop([](const Tensors& state) { return state[1] > 0; },
                   [&](const Tensors& state) { return Tensors{target * 2, sqrt(square(target * 2 - state[0]))}; },
                   Tensors{scalar(0), scalar(1)});
    return grad(last[0], target);
  });
  EXPECT_EQ(step(scalar(3)).item(), 2);
}

TEST_P(ControlFlow, ALimitEndsALoopWithoutAnotherTest) {
  auto step = step_of([](const Tensor& values, std::int64_t most) {
    return while_loop([&](const Tensor& place) { return gather(values, place) > 0; },
                      [](const Tensor& place) { return place + 1; }, whole(0), {.most_rounds = most});
  });
  EXPECT_EQ(step(list({1, 1, 1}), 3).item(), 3);
  EXPECT_EQ(step(list({1, 0, 1}), 3).item(), 1);
  EXPECT_EQ(step(list({1, 1, 1}), 0).item(), 0);
  EXPECT_THAT(error_of([&] { step(list({1, 1, 1}), 4); }), HasSubstr("[gather]"));
  EXPECT_THAT(error_of([&] { step(list({1}), -1); }), HasSubstr("most_rounds must not be negative"));
}

TEST_P(ControlFlow, ABodyTrainsAsThatManyCallsWould) {
  const Tensor batches = Sampler(3).normal({5, 4, 3});
  const auto trained = [&](bool in_one_call) {
    Model own({.seed = 2});
    auto& dense = own.add<Dense>("dense", {.units = 3});
    auto& norm = own.add<BatchNorm>("norm");
    auto& dropout = own.add<Dropout>("dropout", {.rate = 0.5});
    Adam adam(own, {.learning_rate = 0.1});
    const auto update = [&](const Tensor& x) {
      Tensor loss = mean(square(dropout(norm(dense(x), Phase::train), Phase::train) - x));
      adam.minimize(loss);
      return loss;
    };
    auto each = step_of([&](const Tensor& x) { return update(x); });
    auto all = step_of([&](const Tensor& xs) {
      return scan([&](const Tensor& total, const Tensor& x) { return std::pair(total + update(x), x); }, scalar(0), xs)
          .first;
    });
    if (in_one_call) all(batches);
    for (const Tensor& batch : in_one_call ? Tensors() : unstack(batches, 0)) each(batch);
    return own.state();
  };
  const Named expected = trained(false);
  for (const auto& [name, value] : trained(true)) EXPECT_TRUE(same_bits(value, expected.at(name))) << name;
}

TEST_P(ControlFlow, AScanAccumulatesGradients) {
  const Variable weight = model.parameter("weight", {}, initializers::zeros());
  SGD sgd(model, {.learning_rate = 1});
  GradientAccumulator accumulator(model);
  auto step = step_of([&](const Tensor& xs) {
    scan([&](const Tensors& none,
             const Tensor& x) { return accumulator.add(sgd.gradients(weight * x)), std::pair(none, none); },
         Tensors(), xs);
    sgd.apply(accumulator.take());
  });
  step(list({1, 2, 6}));
  EXPECT_EQ(weight.item(), -3);
}

TEST_P(ControlFlow, AGradientInABranchGoesBackThroughALoopBeforeIt) {
  auto step = step_of([](const Tensor& x) {
    Tensor y = power_by_loop(x, whole(5));
    return derivatives(cond(x > 0, [&] { return grad(y, x); }, [&] { return y; }), x);
  });
  EXPECT_THAT(step(wide(2)).to_vector(), ElementsAre(80, 160, 240, 240));
  EXPECT_THAT(step(wide(-2)).to_vector(), ElementsAre(-32, 80, -160, 240));
}

TEST_P(ControlFlow, InnerDescentIsDifferentiatedThrough) {
  auto step = step_of([](const Tensor& goal) {
    const auto descend = [&](const Tensor& x, const Tensor& rate) {
      return std::pair(x - rate * grad(square(x - goal), x), x);
    };
    return grad(scan(descend, scalar(0), list({0.25, 0.25, 0.25})).first, goal);
  });
  EXPECT_EQ(step(scalar(5)).item(), 0.875);
}

TEST_P(ControlFlow, AGradientThatWouldMissEarlierRoundsIsRefused) {
  const Variable weight(scalar(2), "weight");
  auto step = step_of([&](const Tensor& xs, bool cut) {
    const auto round = [&](const Tensor& state, const Tensor& x) {
      const Tensor next = (cut ? stop_gradient(state) : state) * weight + x;
      return std::pair(next, grad(next, weight));
    };
    return scan(round, scalar(1), xs).second;
  });
  EXPECT_THAT(error_of([&] { step(list({0, 0, 0}), false); }),
              AllOf(HasSubstr("part of the gradient by weight"), HasSubstr("stop_gradient")));
  EXPECT_THAT(step(list({0, 0, 0}), true).to_vector(), ElementsAre(1, 2, 4));
}

TEST_P(ControlFlow, ARuleMayCaptureTheTensorsOfItsRound) {
  auto step = step_of([](const Tensor& x, const Tensor& factors) {
    const auto round = [](const Tensor& state, const Tensor& factor) {
      const Tensor slope = factor + 1;
      const auto rule = [slope](const Tensor& gradient, const Tensors&, const Tensor&) {
        return Tensors{gradient * slope};
      };
      return std::pair(custom_gradient(state, {state}, rule), state);
    };
    return grad(scan(round, x, factors).first, x);
  });
  EXPECT_EQ(step(scalar(1), list({1, 2, 3})).item(), 24);
}

TEST_P(ControlFlow, ResultsThatChangeTypeAreRefusedEvenWithoutARound) {
  auto branches =
      step_of([](const Tensor& x) { return cond(x > 0, [&] { return x; }, [&] { return stack({x, x}, 0); }); });
  for (const double x : {1, -1}) {
    EXPECT_THAT(
        error_of([&] { branches(scalar(x)); }),
        HasSubstr(
            "[cond] both branches must return the same types, but the first returns f32[] and the second f32[2]"));
  }
  auto growing = step_of([](const Tensor& x) {
    return while_loop([](const Tensor& now) { return sum(now) > 0; },
                      [](const Tensor& now) { return concat({now, now}, 0); }, x);
  });
  for (const double x : {1, -1}) {
    EXPECT_THAT(
        error_of([&] { growing(list({x})); }),
        HasSubstr("[while_loop] the state must keep its types, but it starts as f32[1] and the body returns f32[2]"));
  }
  auto numbers = step_of([](const Tensor& x) { return cond(x > 0, [] { return 1; }, [] { return 2; }); });
  EXPECT_THAT(error_of([&] { numbers(scalar(1)); }), HasSubstr("the same names and plain values"));
  EXPECT_THAT(error_of([&] { branches(list({1, 2})); }),
              HasSubstr("the condition must be a boolean scalar, not boolean[2]"));
}

TEST_P(ControlFlow, ATensorThatLeaksOutOfItsRoundIsRefused) {
  auto afterwards = step_of([](const Tensor& x) {
    Tensor kept;
    cond(x > 0, [&] { kept = x * 2; }, [] {});
    return kept + 1;
  });
  auto next_round = step_of([](const Tensor& xs) {
    Tensor previous = scalar(0);
    return scan([&](const Tensor& state, const Tensor& x) { return std::pair(state, previous = previous + x); },
                scalar(0), xs)
        .second;
  });
  const auto is_leak = HasSubstr("[add] the tensor was made inside the body of a loop or branch");
  EXPECT_THAT(error_of([&] { afterwards(scalar(1)); }), is_leak);
  EXPECT_THAT(error_of([&] { afterwards(scalar(-1)); }), is_leak);
  EXPECT_THAT(error_of([&] { next_round(list({1, 2})); }), is_leak);
}

TEST_P(ControlFlow, AFailureInALateRoundChangesNoVariable) {
  const Variable total(scalar(0));
  auto step = step_of([&](const Tensor& indices) {
    const auto round = [&](const Tensors& none, const Tensor& index) {
      total.assign(total + gather(list({1, 2}), index));
      return std::pair(none, none);
    };
    scan(round, Tensors(), indices);
  });
  step(from_values({0, 1, 1}, {3}, DType::i64));
  EXPECT_THAT(error_of([&] { step(from_values({0, 1, 2}, {3}, DType::i64)); }), HasSubstr("[gather]"));
  EXPECT_EQ(total.item(), 5);
}

TEST_P(ControlFlow, NothingOfALoopOutlivesItsStep) {
  auto step =
      step_of([](const Tensor& x, const Tensor& exponent) { return derivatives(sum(power_by_loop(x, exponent)), x); });
  step(wide(1), whole(3));
  const std::size_t before = detail::memory_use().live_bytes;
  step(wide(1), whole(300));
  EXPECT_EQ(detail::memory_use().live_bytes, before);
}

TEST(ControlFlowInEagerMode, BodiesMayReadValues) {
  std::vector<double> seen;
  Step step([&](const Tensor& x) {
    const auto round = [&](const Tensor& now) {
      update_if(now > 1, [&] { seen.push_back((now * 10).item()); });
      return now + 1;
    };
    return while_loop([](const Tensor& now) { return now < 4; }, round, x);
  });
  EXPECT_EQ(step(scalar(0)).item(), 4);
  EXPECT_THAT(seen, ElementsAre(20, 30));
  step.set_mode(Mode::graph);
  EXPECT_THAT(error_of([&] { step(scalar(0)); }),
              AllOf(HasSubstr("`cond`"), HasSubstr("`while_loop`"), HasSubstr("`scan`")));
}

TEST(ControlFlowOutsideAStep, IsPlainHostCode) {
  const auto [last, outputs] = scan([](const Tensor& state, const Tensor& x) { return std::pair(state + x, state); },
                                    zeros({2}), from_values({1, 2, 3, 4, 5, 6}, {2, 3}), {.axis = -1, .reverse = true});
  EXPECT_THAT(last.to_vector(), ElementsAre(6, 15));
  EXPECT_THAT(outputs.to_vector(), ElementsAre(5, 3, 0, 11, 6, 0));
  EXPECT_EQ(cond(scalar(1) > 2, [] { return scalar(1); }, [] { return scalar(2); }).item(), 2);
  const auto halved = [](const Tensor& x) { return x / 2; };
  EXPECT_THAT(while_loop([](const Tensor& x) { return x > 1; }, halved, scalar(12)).item(), DoubleNear(0.75, 0));
}

TEST(ControlFlowInAGraph, APlanDoesNotGrowWithTheSequence) {
  const auto lines_for = [](std::int64_t length) {
    Model model;
    auto& dense = model.add<Dense>("dense", {.units = 8});
    auto& norm = model.add<BatchNorm>("norm");
    SGD sgd(model, {.learning_rate = 0.1});
    int traced = 0;
    const auto cell = [&](const Tensor& x, const Tensor& state) {
      return ++traced, tanh(norm(dense(state) + x, Phase::train));
    };
    Step step([&](const Tensor& x) { sgd.minimize(sum(unroll(cell, x, zeros({2, 8})).last())); },
              {.mode = Mode::graph});
    const GraphDump dump;
    step(zeros({2, length, 8}));
    EXPECT_EQ(traced, 1);
    return std::ranges::count(dump.text(), '\n');
  };
  EXPECT_EQ(lines_for(10'000), lines_for(20));
}

}  // namespace
}  // namespace lockstep
