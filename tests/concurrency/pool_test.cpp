#include <gmock/gmock.h>

#include <atomic>
#include <thread>
#include <utility>

#include "core/parallel.hpp"

namespace lockstep::detail {
namespace {

void expect_each_task_once(int workers, std::int64_t count, TaskOrder order) {
  std::vector<int> runs(count);
  std::vector<std::int64_t> last(workers, -1);
  const auto body = [&](std::int64_t task, std::int64_t previous, int worker) {
    ++runs[task];
    EXPECT_EQ(std::exchange(last.at(worker), task), previous);
  };
  run_tasks(workers, count, body, order);
  EXPECT_THAT(runs, testing::Each(1));
}

TEST(Threads, EachTaskRunsOnceEvenWithSeveralCallers) {
  std::vector<std::jthread> callers;
  for (const TaskOrder order : {TaskOrder::forwards, TaskOrder::backwards, TaskOrder::forwards}) {
    callers.emplace_back([order] {
      for (int round = 0; round < 500; ++round) expect_each_task_once(1 + round % 8, round % 41, order);
    });
  }
}

TEST(Threads, OthersTakeTheShareOfAWorkerThatIsHeldUp) {
  std::atomic<int> done = 0;
  run_tasks(2, 10, [&](std::int64_t task, std::int64_t, int) {
    while (task == 0 && done < 9) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 10);
}

}  // namespace
}  // namespace lockstep::detail
