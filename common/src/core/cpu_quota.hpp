#pragma once

#include <filesystem>
#include <optional>

namespace lockstep::detail {

/// How many CPUs' worth of time the process's control groups allow it, rounded up, if they set a limit. Linux describes
/// them in `proc/self/cgroup` and `sys/fs/cgroup` below `root`.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace lockstep::detail
