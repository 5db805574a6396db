#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/threads.hpp"

namespace lockstep::detail {

/// In which order a worker goes through its own share of the tasks.
enum class TaskOrder { forwards, backwards };

struct Job {
  int workers;
  std::int64_t count;
  TaskOrder order;
  void (*run)(const void* context, std::int64_t task, std::int64_t previous, int worker);
  const void* context;
};

void run_job(const Job& job);

/// Calls `body(task, previous, worker)` for each task below `count`; `previous` is the worker's last task, or -1, and
/// `worker` is below `workers`. A worker starts on its own share and then helps with the others, and nobody waits for
/// a thread that has not begun, so a core that another program holds costs no more than its share. A task's bits must
/// not depend on who runs it. Tasks must not wait for each other, nor throw.
template <class Body>
void run_tasks(int workers, std::int64_t count, const Body& body, TaskOrder order = TaskOrder::forwards) {
  const auto run = [](const void* context, std::int64_t task, std::int64_t previous, int worker) {
    (*static_cast<const Body*>(context))(task, previous, worker);
  };
  run_job({static_cast<int>(std::min<std::int64_t>(workers, count)), count, order, run, &body});
}

/// Cuts [0, count) into a few runs for each worker, and calls `body(begin, end, worker)` as tasks.
template <class Body>
void parallel_ranges(int workers, std::int64_t count, const Body& body) {
  if (workers <= 1 || count <= 1) return body(0, count, 0);
  const std::int64_t runs = std::min<std::int64_t>(count, 4 * workers);
  run_tasks(workers, runs, [&](std::int64_t run, std::int64_t /*previous*/, int worker) {
    body(count * run / runs, count * (run + 1) / runs, worker);
  });
}

/// How many workers a job deserves when each should get at least `grain` of its `work`. Ask when preparing a kernel.
inline int workers_for(std::int64_t work, std::int64_t grain) {
  return static_cast<int>(std::clamp<std::int64_t>(work / grain, 1, thread_count()));
}

/// Whoever starts threads calls this first. A forked child has none of them, and would wait for them for ever.
void note_threads_started();
/// Whether this process was forked after that.
bool threads_were_lost();

}  // namespace lockstep::detail
