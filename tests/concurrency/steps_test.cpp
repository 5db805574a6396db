#include <atomic>
#include <latch>
#include <thread>

#include "support/both_modes.hpp"
#include "support/trainer.hpp"

namespace lockstep {
namespace {

using ::testing::HasSubstr;

using SharedSteps = BothModes;
LOCKSTEP_IN_BOTH_MODES(SharedSteps);

constexpr int thread_total = 4;

void on_threads(const std::function<void(int thread)>& work) {
  std::latch start(thread_total);
  std::vector<std::jthread> threads;
  threads.reserve(thread_total);
  for (int thread = 0; thread < thread_total; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
}

TEST_P(SharedSteps, OfFourModelsGiveTheBitsThatEachGivesAlone) {
  const auto final_loss = [mode = GetParam()](std::uint64_t seed) { return Trainer(mode, seed).train(10); };
  Tensors together(thread_total);
  on_threads([&](int seed) { together[seed] = final_loss(seed); });
  for (int seed = 0; seed < thread_total; ++seed) EXPECT_TRUE(same_bits(together[seed], final_loss(seed)));
}

struct Classifier : Layer<Classifier> {
  Conv2D& conv = add<Conv2D>("conv", {.filters = 8, .kernel = 3});
  BatchNorm& norm = add<BatchNorm>("norm");
  Dense& head = add<Dense>("head", {.units = 64});

  Tensor forward(const Tensor& x) {
    return tanh(head(flatten(relu(norm(conv(x), Phase::eval))))) * parameter("scale", {}, initializers::ones());
  }
};

TEST_P(SharedSteps, ThatWriteNothingServeManyThreadsFromTheFirstCallWhilePlansComeAndGo) {
  const auto input = [](int number) { return Sampler(number).normal({1 + number % 3, 8, 8, 4}); };
  Model alone;
  auto& reference = alone.add<Classifier>("net");
  Tensors right;
  for (int number = 0; number < 6; ++number) right.push_back(reference(input(number)));

  Model model;
  auto& net = model.add<Classifier>("net");
  Step infer([&](const Tensor& x) { return net(x); }, {.mode = GetParam(), .most_plans = 2});
  std::atomic<int> equal = 0;
  ::testing::internal::CaptureStderr();
  on_threads([&](int thread) {
    for (int call = 0; call < 60; ++call) {
      const int number = (thread + call / 10) % 6;
      equal += same_bits(infer(input(number)), right[number]) ? 1 : 0;
    }
  });
  ::testing::internal::GetCapturedStderr();
  EXPECT_EQ(equal, thread_total * 60);
}

TEST_P(SharedSteps, ThatWriteEitherTakeEffectWholeOrFail) {
  const Variable up(zeros({4096}), "up");
  const Variable down(zeros({4096}), "down");
  Step write(
      [&] {
        up.assign(up + 1);
        down.assign(down - 1);
      },
      {.mode = GetParam()});
  Step read([&] { return max(abs(up + down)); }, {.mode = GetParam()});
  std::atomic<int> writes = 0;
  on_threads([&](int thread) {
    for (int call = 0; call < 500; ++call) {
      try {
        if (thread > 1) {
          write();
          ++writes;
        } else {
          const Tensor whole = up.value();
          EXPECT_EQ((thread == 0 ? read() : max(whole) - min(whole)).item(), 0);
        }
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("while another thread is"));
      }
    }
  });
  EXPECT_EQ(min(up).item(), writes);
  EXPECT_EQ(max(down).item(), -writes);
}

TEST_P(SharedSteps, CannotReadWhatARunningStepHasWritten) {
  const Variable count(scalar(0), "count");
  Step read([&] { return count + 0; }, {.mode = GetParam()});
  std::string error;
  Step write([&] {
    count.assign(count + 1);
    std::jthread([&] { error = error_of([&] { read(); }); }).join();
  });
  write();
  EXPECT_THAT(error, HasSubstr("cannot read count while another thread is writing it"));
  EXPECT_EQ(read().item(), 1);
}

}  // namespace
}  // namespace lockstep
