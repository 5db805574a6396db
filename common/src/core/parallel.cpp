// The pool of threads. OpenMP's will not do: its regions end only when every thread has had its turn on a core.
#include "core/parallel.hpp"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/float_environment.hpp"
#include "lockstep/detail/kernel.hpp"

namespace lockstep::detail {
namespace {

std::atomic<bool> forked_after_threads{false};

enum class WorkerState : int { idle, offered, working };

struct Worker {
  alignas(buffer_alignment) std::atomic<WorkerState> state{WorkerState::idle};
  /// How many tasks of its share have been taken, by anyone.
  alignas(buffer_alignment) std::atomic<std::int64_t> taken{0};
};

/// Polls before it sleeps, giving way to any other thread that wants the core. A virtual machine takes long to wake a
/// core, so the polling outlasts most tasks. But where cores are shared, a sleeper frees its core for a teammate that
/// has lost its own, and is served sooner when it wakes. A yield that is slow to return shows that they are.
void wait_while(const std::atomic<WorkerState>& state, WorkerState unchanged) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> shared_until{Clock::time_point()};
  const Clock::time_point start = Clock::now();
  for (auto now = start; state == unchanged && now - start < (now < shared_until.load() ? 250us : 20'000us);) {
    std::this_thread::yield();
    const auto before = std::exchange(now, Clock::now());
    if (now - before > 1ms) shared_until = now + 250ms;
  }
  state.wait(unchanged);
}

/// OMP_PROC_BIND ties the main thread to the first place, which a new thread would inherit.
void move_to_own_place(int index) {
  if (omp_get_num_places() == 0) return;
  const int place = index % omp_get_num_places();
  std::vector<int> cpus(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cpus.data());
  cpu_set_t set{};
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

/// Linux may wake a thread on the core of its waker, and in a virtual machine leave it there beside an idle one.
void leave_core(int cpu) {
  cpu_set_t allowed{};
  if (sched_getcpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

/// Runs one job at a time. Worker 0 is the calling thread.
class Pool {
 public:
  /// False if the pool is busy with another thread's job.
  bool try_run(const Job& job) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    grow_to(job.workers);
    job_ = job;
    callers_core_.store(sched_getcpu(), std::memory_order_relaxed);
    job_.workers = std::min(job.workers, static_cast<int>(workers_.size()));
    for (int index = 0; index < job_.workers; ++index) workers_[index].taken.store(0, std::memory_order_relaxed);
    for (int index = 1; index < job_.workers; ++index) {
      workers_[index].state = WorkerState::offered;
      workers_[index].state.notify_one();
    }
    take_tasks(0);
    for (int index = 1; index < job_.workers; ++index) {
      WorkerState unclaimed = WorkerState::offered;
      std::atomic<WorkerState>& state = workers_[index].state;
      if (!state.compare_exchange_strong(unclaimed, WorkerState::idle)) wait_while(state, WorkerState::working);
    }
    return true;
  }

 private:
  /// Where the system refuses a thread, the others do its share.
  void grow_to(int count) {
    while (std::ssize(workers_) < count) {
      note_threads_started();
      const int index = static_cast<int>(workers_.size());
      Worker& worker = workers_.emplace_back();
      try {
        std::thread([this, &worker, index] { serve(worker, index); }).detach();
      } catch (const std::system_error&) {
        return workers_.pop_back();
      }
    }
  }

  [[noreturn]] void serve(Worker& self, int index) {
    move_to_own_place(index);
    const StandardFloats floats;
    while (true) {
      wait_while(self.state, WorkerState::idle);
      leave_core(callers_core_.load(std::memory_order_relaxed));
      WorkerState offer = WorkerState::offered;
      if (!self.state.compare_exchange_strong(offer, WorkerState::working)) continue;
      take_tasks(index);
      self.state = WorkerState::idle;
      self.state.notify_one();
    }
  }

  void take_tasks(int worker) {
    std::int64_t previous = -1;
    for (int turn = 0; turn < job_.workers; ++turn) {
      const int owner = (worker + turn) % job_.workers;
      const std::int64_t first = job_.count * owner / job_.workers;
      const std::int64_t share = job_.count * (owner + 1) / job_.workers - first;
      const auto take = [&] { return workers_[owner].taken.fetch_add(1, std::memory_order_relaxed); };
      for (std::int64_t index = take(); index < share; index = take()) {
        const std::int64_t task = first + (job_.order == TaskOrder::forwards ? index : share - 1 - index);
        job_.run(job_.context, task, previous, worker);
        previous = task;
      }
    }
  }

  std::mutex mutex_;
  Job job_{};
  std::atomic<int> callers_core_{0};
  std::deque<Worker> workers_{1};
};

}  // namespace

void run_job(const Job& job) {
  if (job.workers > 1 && !threads_were_lost()) {
    // Never destroyed, since its threads run until the process ends.
    static Pool& pool = *new Pool;
    if (pool.try_run(job)) return;
  }
  std::int64_t previous = -1;
  for (std::int64_t index = 0; index < job.count; ++index) {
    const std::int64_t task = job.order == TaskOrder::forwards ? index : job.count - 1 - index;
    job.run(job.context, task, previous, 0);
    previous = task;
  }
}

void note_threads_started() {
  [[maybe_unused]] static const int status = pthread_atfork(nullptr, nullptr, [] { forked_after_threads = true; });
}

bool threads_were_lost() { return forked_after_threads.load(std::memory_order_relaxed); }

}  // namespace lockstep::detail
