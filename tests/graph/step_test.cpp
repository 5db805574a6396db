#include "lockstep/detail/buffer.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"
#include "support/trainer.hpp"

namespace lockstep {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Steps = BothModes;
LOCKSTEP_IN_BOTH_MODES(Steps);

TEST_P(Steps, TakeAndReturnTuplesVectorsAndNamedGroups) {
  Step step(
      [](const Named& batch, const Tensors& list, int factor) {
        return std::tuple{Named{{"total", batch.at("x") + list[1]}}, Tensors{list[0] * factor, list[0]}};
      },
      {.mode = GetParam()});
  for (const int value : {1, 2}) {
    const auto [named, list] = step({{"x", scalar(value)}}, {scalar(10), scalar(20)}, value);
    EXPECT_EQ(named.at("total").item(), 20 + value);
    EXPECT_EQ(list[0].item(), 10 * value);
    EXPECT_EQ(list[1].item(), 10);
  }
}

TEST_P(Steps, ResultsAndEarlierReadsSurviveLaterCalls) {
  const Variable counter(zeros({3}));
  Step step(
      [&] {
        const Tensor before = counter.value();
        counter.assign(before + 1);
        return std::pair{before, counter.value()};
      },
      {.mode = GetParam()});
  const Tensor read = counter.value();
  const auto [before, after] = step();
  step();
  step();
  EXPECT_THAT(read.to_vector(), ElementsAre(0, 0, 0));
  EXPECT_THAT(before.to_vector(), ElementsAre(0, 0, 0));
  EXPECT_THAT(after.to_vector(), ElementsAre(1, 1, 1));
  EXPECT_THAT(counter.value().to_vector(), ElementsAre(3, 3, 3));
}

TEST_P(Steps, TwoVariablesCanSwapTheirValues) {
  const Variable left(scalar(1));
  const Variable right(scalar(2));
  Step swap(
      [&] {
        const Tensor kept = left.value();
        left.assign(right);
        right.assign(kept);
      },
      {.mode = GetParam()});
  for (int call = 0; call < 3; ++call) swap();
  EXPECT_EQ(left.item(), 2);
  EXPECT_EQ(right.item(), 1);
}

TEST_P(Steps, OneThatThrowsChangesNothingEvenIfTheFailingValueIsUnused) {
  Model model;
  const Variable counter(scalar(0));
  Step step(
      [&](const Tensor& index) {
        counter.assign(counter + 1);
        model.freeze();
        gather(zeros({2}), index);
      },
      {.mode = GetParam()});
  step(scalar(1, DType::i64));
  model.thaw();
  EXPECT_THAT(error_of([&] { step(scalar(2, DType::i64)); }),
              AllOf(HasSubstr("[gather] index 2 is outside"), HasSubstr("step_test.cpp")));
  EXPECT_EQ(counter.item(), 1);
  EXPECT_FALSE(model.frozen());
}

TEST_P(Steps, FreezingInsideOneHappensAtEveryCall) {
  Model model;
  Step step([&] { model.freeze(); }, {.mode = GetParam()});
  step();
  model.thaw();
  step();
  EXPECT_TRUE(model.frozen());
}

TEST_P(Steps, ATensorThatLeaksOutCannotBeUsed) {
  Tensor leaked;
  Step([&](const Tensor& x) { leaked = x * 2; }, {.mode = GetParam()})(scalar(1));
  EXPECT_THAT(error_of([&] { leaked.item(); }), HasSubstr("made inside a step"));
  Step other([&](const Tensor& x) { return x + leaked; }, {.mode = GetParam()});
  EXPECT_THAT(error_of([&] { other(scalar(1)); }), HasSubstr("made inside a step"));
}

TEST_P(Steps, OneWithinAnotherIsInlinedAndDifferentiated) {
  Step inner([](const Tensor& x) { return square(x); }, {.mode = Mode::graph});
  Step outer([&](const Tensor& x) { return grad(inner(x), x); }, {.mode = GetParam()});
  EXPECT_EQ(outer(scalar(3)).item(), 6);
  EXPECT_EQ(inner.trace_count(), 0);
}

TEST_P(Steps, BuildMakesTheVariablesAndChangesNone) {
  Model model;
  Step step(
      [&] {
        const Variable made = model.statistic("made", {}, [](const Shape& shape, Sampler&) { return ones(shape); });
        made.assign(made + 1);
      },
      {.mode = GetParam()});
  step.build();
  EXPECT_EQ(model.variable("made").item(), 1);
}

TEST(GraphMode, TracesAgainOnlyWhenAnAssumptionFails) {
  Model model;
  Step step([&](const Tensor& x, bool twice) { return x * (twice ? 2 : 1) * (model.frozen() ? 10 : 1); },
            {.mode = Mode::graph});
  const auto traces_after = [&](const Tensor& x, bool twice, double expected) {
    EXPECT_EQ(sum(step(x, twice)).item(), expected);
    return step.trace_count();
  };
  EXPECT_EQ(traces_after(ones({2}), false, 2), 1);
  EXPECT_EQ(traces_after(full({2}, 4), false, 8), 1);
  EXPECT_EQ(traces_after(ones({3}), false, 3), 2);
  EXPECT_EQ(traces_after(ones({2}, DType::f64), false, 2), 3);
  EXPECT_EQ(traces_after(ones({2}), true, 4), 4);
  model.freeze();
  EXPECT_EQ(traces_after(ones({2}), false, 20), 5);
  model.thaw();
  EXPECT_EQ(traces_after(ones({2}), false, 2), 5);
  set_thread_count(thread_count() + 1);
  EXPECT_EQ(traces_after(ones({2}), false, 2), 6);
  set_thread_count(0);
}

TEST(GraphMode, RetraceAlwaysSeesCapturedValuesAndReusesThePlan) {
  double captured = 1;
  Step step([&](const Tensor& x) { return x * from_values({captured}, {}); },
            {.mode = Mode::graph, .retrace = Retrace::always});
  EXPECT_EQ(step(scalar(2)).item(), 2);
  captured = 5;
  EXPECT_EQ(step(scalar(2)).item(), 10);
  EXPECT_EQ(step.trace_count(), 2);
  EXPECT_EQ(step.compile_count(), 1);
}

TEST(GraphMode, TheCacheOfPlansIsBoundedAndSaysWhenItThrashes) {
  Step step([](const Tensor& x) { return sum(x); }, {.mode = Mode::graph, .name = "varying", .most_plans = 2});
  ::testing::internal::CaptureStderr();
  for (int call = 0; call < 6; ++call) EXPECT_EQ(step(ones({call % 3})).item(), call % 3);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("\"varying\""));
  EXPECT_EQ(step.compile_count(), 6);
}

TEST(GraphMode, ACallAllocatesNothingButItsResults) {
  Trainer trainer(Mode::graph);
  trainer.train(2);
  const std::uint64_t before = detail::memory_use().allocations;
  trainer.train(10);
  EXPECT_EQ(detail::memory_use().allocations - before, 10);
}

TEST_P(Steps, LeaveMemoryFlat) {
  Trainer trainer(GetParam());
  trainer.train(3);
  const std::size_t before = detail::memory_use().live_bytes;
  trainer.train(50);
  EXPECT_EQ(detail::memory_use().live_bytes, before);
}

TEST_P(Steps, AreProfiledByLayerAndOp) {
  Trainer trainer(GetParam());
  Profile profile;
  trainer.train(2);
  const std::vector<ProfileRow> rows = profile.rows();
  const auto forward = std::ranges::find(rows, "convolution", &ProfileRow::op);
  ASSERT_NE(forward, rows.end());
  EXPECT_EQ(forward->layer, "conv");
  EXPECT_EQ(forward->calls, 2);
  EXPECT_EQ(forward->flops, 2 * 2.0 * (4 * 8 * 8 * 20) * (5 * 5 * 6));
  EXPECT_THAT(profile.table(2), HasSubstr("conv: convolution_weight_gradient"));
}

}  // namespace
}  // namespace lockstep
