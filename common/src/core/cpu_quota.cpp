#include "core/cpu_quota.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <string>

#include "lockstep/detail/text.hpp"

namespace lockstep::detail {
namespace {

constexpr double no_quota = std::numeric_limits<double>::infinity();

/// Version 2 of control groups has both numbers in one file, and "max" for no limit; version 1 has two files, and -1.
double quota_of_group(const std::filesystem::path& group) {
  double time = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : no_quota;
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  double least = no_quota;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string entry; std::getline(memberships, entry);) {
    std::string_view rest = entry;
    take_until(rest, ':');
    const std::string_view controllers = take_until(rest, ':');
    if (!controllers.empty() && text(',', controllers, ',').find(",cpu,") == std::string::npos) continue;
    // Every group above the process's limits it too, and a container sees its own as the topmost.
    std::filesystem::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    least = std::min(least, quota_of_group(group));
    for (const auto& name : std::filesystem::path(rest).relative_path()) {
      least = std::min(least, quota_of_group(group /= name));
    }
  }
  if (least >= std::numeric_limits<int>::max()) return std::nullopt;
  return static_cast<int>(std::ceil(least));
}

}  // namespace lockstep::detail
