#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

using StepState = BothModes;
LOCKSTEP_IN_BOTH_MODES(StepState);

/// Which call first fails for a tensor that was kept from an earlier one, counted from 1; 0 if none of six does.
int first_refused_call(Mode mode, const std::function<Tensor(const Tensor&)>& function) {
  Step step(function, {.mode = mode});
  for (int call = 1; call <= 6; ++call) {
    const std::string error = error_of([&] { step(ones({1})); });
    if (error == "no error") continue;
    EXPECT_THAT(error, AllOf(HasSubstr("made inside a step"), HasSubstr("Variable")));
    return call;
  }
  return 0;
}

TEST_P(StepState, KeptInAMemberIsRefusedAtTheCallThatUsesIt) {
  Tensor total = zeros({1});
  EXPECT_EQ(first_refused_call(GetParam(), [&](const Tensor& x) { return total = total + x; }), 2);
  Tensors cache;
  const auto append = [&](const Tensor& x) {
    cache.push_back(x);
    return concat(cache, 0);
  };
  EXPECT_EQ(first_refused_call(GetParam(), append), 2);
  Tensors delayed(3);
  const auto delay = [&](const Tensor& x) {
    std::ranges::rotate(delayed, delayed.begin() + 1);
    const Tensor oldest = std::exchange(delayed.back(), x * 2);
    return oldest.defined() ? x + oldest : x;
  };
  EXPECT_EQ(first_refused_call(GetParam(), delay), 4);
}

TEST_P(StepState, KeptByOneStepIsRefusedInAnotherThatCapturedItsPredecessor) {
  Tensor memory = zeros({1});
  Step use([&](const Tensor& x) { return x + memory; }, {.mode = GetParam()});
  Step keep([&](const Tensor& x) { memory = x * 2; }, {.mode = GetParam()});
  EXPECT_EQ(use(ones({1})).item(), 1);
  keep(ones({1}));
  EXPECT_THAT(error_of([&] { use(ones({1})); }), HasSubstr("made inside a step"));
}

TEST(GraphMode, ATensorThatIsKeptAndNeverUsedCostsOneMoreTrace) {
  Tensor last;
  Step step([&](const Tensor& x) { return last = x * 2; }, {.mode = Mode::graph});
  for (int call = 0; call < 5; ++call) EXPECT_EQ(step(scalar(call)).item(), 2 * call);
  EXPECT_EQ(step.trace_count(), 2);
  EXPECT_EQ(step.compile_count(), 1);
}

TEST_P(StepState, OfAnInnerStepThatThrowsIsUndoneAndTheOuterStepsIsKept) {
  Model model;
  auto& noise = model.add<Random>("noise");
  const Variable count(scalar(0));
  Step innermost([&] { count.assign(count + 100); });
  Step inner([&](const Tensor& x) {
    count.assign(count + 10);
    innermost();
    model.freeze();
    return reshape(x + noise.uniform({2}), {7});
  });
  Step outer(
      [&](const Tensor& x) {
        count.assign(count + 1);
        EXPECT_THAT(error_of([&] { inner(x); }), HasSubstr("[reshape]"));
        return count.value();
      },
      {.mode = GetParam()});
  for (const int expected : {1, 2}) EXPECT_EQ(outer(ones({2})).item(), expected);
  EXPECT_EQ(count.item(), 2);
  EXPECT_EQ(model.variable("noise/draws").item(), 0);
  EXPECT_FALSE(model.frozen());
}

TEST_P(StepState, OfAChainOfRulesThatCaptureTensorsIsFreedWithoutRecursion) {
  Step step(
      [](const Tensor& x) {
        Tensor y = x;
        for (int link = 0; link < 40'000; ++link) {
          y = custom_gradient(y, {y}, [y](const Tensor& dy, const Tensors&, const Tensor&) { return Tensors{dy}; });
        }
        return grad(y, x);
      },
      {.mode = GetParam()});
  EXPECT_EQ(step(scalar(0.7)).item(), 1);
}

TEST_P(StepState, StopsGrowingWithTheNumberOfShapes) {
  Step step([](const Tensor& x) { return grad(square(matmul(x, x, {.transpose_right = true})), x); },
            {.mode = GetParam(), .most_plans = 4});
  const auto live_after = [&](int shapes) {
    for (int rows = shapes; rows > 0; --rows) step(ones({rows, 3}));
    return detail::memory_use().live_bytes;
  };
  ::testing::internal::CaptureStderr();
  const std::size_t first = live_after(60);
  EXPECT_EQ(live_after(30), first);
  ::testing::internal::GetCapturedStderr();
}

// The sanitizer reserves more address space than any limit allows.
#ifndef __SANITIZE_ADDRESS__
/// Exits with 0 if a step, another step and the program itself can allocate again after a step ran out of memory.
void run_out_of_memory(Mode mode) {
  set_thread_count(1);
  const auto chain = [](const Tensor& x) {
    Tensor y = x;
    for (int layer = 0; layer < 8; ++layer) y = sin(y);
    return sum(grad(y, x));
  };
  Step first(chain, {.mode = mode});
  Step second(chain, {.mode = mode});
  const auto megabytes = [](std::int64_t count) { return zeros({count << 18}); };
  first(megabytes(1));
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t room = pages * ::getpagesize() + (std::size_t{160} << 20);
  const rlimit limit{room, room};
  ::setrlimit(RLIMIT_AS, &limit);

  first(megabytes(4));
  second(megabytes(5));
  const bool refused = error_of([&] { first(megabytes(100)); }).find("out of memory") != std::string::npos;
  const bool own_memory = std::vector<char>(std::size_t{120} << 20, 1).back() == 1;
  const bool converted = error_of([&] { megabytes(70).to_vector(); }).find("out of memory") != std::string::npos;
  std::_Exit(refused && own_memory && converted && first(megabytes(4)).item() == 4 << 18 ? 0 : 1);
}

TEST_P(StepState, GivesItsMemoryBackWhenAnAllocationFails) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_out_of_memory(GetParam()), ::testing::ExitedWithCode(0), "");
}
#endif

}  // namespace
}  // namespace lockstep
