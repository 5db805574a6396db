#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>
#include <random>

#include "support/both_modes.hpp"

namespace lockstep {

/// Runs endless `work` in a child process, and kills that up to 5 ms after it has called `ready`.
inline void kill_at_random(std::mt19937& random, const std::function<void(const std::function<void()>& ready)>& work) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const pid_t child = ::fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    static_cast<void>(error_of([&] { work([&] { ::close(ends[1]); }); }));
    ::_exit(1);
  }
  ::close(ends[1]);
  char nothing = 0;
  EXPECT_EQ(::read(ends[0], &nothing, 1), 0);
  ::close(ends[0]);
  ::usleep(random() % 5000);
  ::kill(child, SIGKILL);
  int status = 0;
  ::waitpid(child, &status, 0);
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "the child ended by itself";
}

}  // namespace lockstep
