#include "lockstep/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>

#include "core/cpu_quota.hpp"
#include "core/parallel.hpp"
#include "lockstep/error.hpp"

namespace lockstep {
namespace {

constexpr int most_threads = 1024;
std::atomic<int> chosen_thread_count{0};

int default_thread_count() {
  const int count = std::min(omp_get_max_threads(), most_threads);
  return std::getenv("OMP_NUM_THREADS") != nullptr ? count : std::min(count, detail::cpu_quota().value_or(count));
}

}  // namespace

void set_thread_count(int count) {
  if (count < 0 || count > most_threads) {
    throw Error("the thread count must be between 1 and " + std::to_string(most_threads) + ", not " +
                std::to_string(count));
  }
  chosen_thread_count = count;
}

int thread_count() {
  if (detail::threads_were_lost() || omp_in_parallel() != 0 || omp_get_max_active_levels() == 0) return 1;
  static const int available = default_thread_count();
  const int chosen = chosen_thread_count.load(std::memory_order_relaxed);
  return std::min(chosen == 0 ? available : chosen, omp_get_thread_limit());
}

}  // namespace lockstep
