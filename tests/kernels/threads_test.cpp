#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "core/cpu_quota.hpp"
#include "core/parallel.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/ops.hpp"
#include "support/scratch.hpp"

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

TEST(Threads, AChildForkedAfterThreadedOpsWorksOnOneThread) {
  for (const Kernels kernels : {Kernels::onednn, Kernels::lockstep}) {
    const UseKernels chosen(kernels);
    set_thread_count(2);
    const auto work = [] { return max(matmul(ones({300, 300}), ones({300, 300}))).item(); };
    ASSERT_EQ(work(), 300);
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(work() == 300 && thread_count() == 1 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(thread_count(), 2);
    set_thread_count(0);
  }
}

std::optional<int> quota_with(std::initializer_list<std::pair<const char*, const char*>> files) {
  const Scratch root;
  for (const auto& [name, text] : files) root.write(name, text);
  return cpu_quota(root.folder);
}

TEST(Threads, TheQuotaIsTheLeastOfTheControlGroupsRoundedUp) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "20000 100000\n"}}), 1);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/job\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n"}}),
            3);
  for (const char* time : {"400000\n", "-1\n"}) {
    EXPECT_EQ(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n"},
                          {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", time},
                          {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
              time[0] == '-' ? std::nullopt : std::optional(4));
  }
}

}  // namespace
}  // namespace lockstep::detail
