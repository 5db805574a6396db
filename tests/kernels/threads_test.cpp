#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/cpu_quota.hpp"
#include "core/parallel.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/ops.hpp"
#include "support/scratch.hpp"

namespace lockstep::detail {
namespace {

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
