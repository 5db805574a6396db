#pragma once

namespace lockstep {

/// Sets how many threads the kernels of this process use. 0, the default, means OMP_NUM_THREADS where that is set, and
/// otherwise the cores that the process may use, up to its container's CPU quota. No f32 result depends on it.
void set_thread_count(int count);

/// How many threads a kernel started from the calling thread gets: 1 inside an OpenMP parallel region and in a child
/// that was forked after threads had started, and never more than OMP_THREAD_LIMIT.
int thread_count();

}  // namespace lockstep
