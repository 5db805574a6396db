#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>
#include <functional>
#include <future>
#include <vector>

#include "lockstep/kernels.hpp"
#include "lockstep/step_options.hpp"
#include "lockstep/threads.hpp"

namespace lockstep {

/// An instruction set, as Highway's bit for it, a thread count and a mode.
struct Machine {
  std::int64_t target;
  int threads;
  Mode mode;
};

/// Between them, each instruction set that the CPU has, 1, 2, 3 and 8 threads, and both modes.
inline std::vector<Machine> machines() {
  return {{HWY_AVX3, 1, Mode::eager},
          {HWY_AVX3, 3, Mode::graph},
          {HWY_AVX2, 2, Mode::eager},
          {HWY_STATIC_TARGET, 8, Mode::graph}};
}

/// Runs `body` on that instruction set, or the next below it that the CPU has. It gets a thread of its own, which has
/// prepared no kernels for another.
inline void on_machine(const Machine& machine, const std::function<void()>& body) {
  // Better targets have lower bits.
  hwy::DisableTargets(machine.target - 1);
  set_thread_count(machine.threads);
  std::async(std::launch::async, [&] {
    SCOPED_TRACE(testing::Message() << instruction_set() << ", " << machine.threads << " threads, "
                                    << to_string(machine.mode) << " mode");
    EXPECT_NO_THROW(body());
    EXPECT_TRUE(machine.target != HWY_STATIC_TARGET || instruction_set() == "portable");
    EXPECT_TRUE(machine.target == HWY_AVX3 || instruction_set() != "avx512");
  }).get();
  hwy::DisableTargets(0);
  set_thread_count(0);
}

}  // namespace lockstep
