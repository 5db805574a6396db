#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/model.hpp"
#include "lockstep/named.hpp"

namespace lockstep::detail {
struct Replica;
}

// Data-parallel training. Every process, or rank, runs the same program on its shard of each batch:
//
//   distributed::Job job;
//   ...
//   train(distributed::shard(loader.batch(step)));
//
// Optimizers then take the whole batch's gradients, batch norms its statistics, and each rank draws its own random
// numbers. A function that is called collective must be called by all ranks, in the same order; otherwise all of them
// get an `Error` that says where each is. Without a job everything here works as for one rank.
namespace lockstep::distributed {

struct JobOptions {
  /// How long a rank waits for the others at a collective. Past it, that collective and all later ones throw an `Error`
  /// that names the absent ranks. Unless given, the seconds in LOCKSTEP_RANK_TIMEOUT, or else no limit.
  std::optional<std::chrono::duration<double>> timeout;
};

/// Makes the calling thread a rank of the job that mpirun or a scheduler has started, for as long as it lives. In a
/// process that was started alone, or has a `Job` already, it does nothing. It starts and ends MPI, unless the program
/// has started it. Ranks that may run on the same cores divide them, so call `set_thread_count` after making it.
class Job {
 public:
  Job();
  explicit Job(const JobOptions& options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  /// Waits for the other ranks. Any collective that they still call fails. If the program calls MPI_Finalize
  /// first, the job ends there.
  ~Job();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// While it lives the calling thread works as if there were no job: for what only one rank does.
class Alone {
 public:
  Alone();
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;
  ~Alone();

 private:
  detail::Replica* previous_;
};

/// From 0 to `rank_count() - 1`.
int rank();
int rank_count();

/// This rank's examples, along the first axis of each tensor; scalars stay whole. Shards differ by one example at most,
/// and may be empty. Call it outside the step. Until the next call, a rank's losses count by its share of this batch.
Named shard(const Named& batch, Line line = {});
Tensor shard(const Tensor& batch, Line line = {});

struct Examples {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// As `shard`, for a rank that loads only its own examples of each batch.
Examples shard(std::int64_t batch_size, Line line = {});

/// Collective, inside or outside a step, with gradients of every order. All ranks get the same bits.
Tensor sum_over_ranks(const Tensor& x, Line line = {});
/// Likewise: the whole batch's mean from each shard's mean, such as a loss. That of an empty shard is ignored.
Tensor mean_over_ranks(const Tensor& x, Line line = {});

/// Collective. Gives every rank the variables of rank 0. Models of one seed start alike without it. Like `resume`, it
/// lets ranks go on together after a step has failed on some of them.
void broadcast_state(Model& model, Line line = {});

/// Collective. Rank 0 writes an ordinary checkpoint. Statistics and metrics in which other ranks differ go into its
/// notes, under names that begin with "ranks.". If weights or optimizer state differ, it is written and all ranks
/// throw.
void save_checkpoint(const std::filesystem::path& path, const Model& model, std::int64_t step,
                     const Metadata& notes = {}, Line line = {});

/// Collective. Rank 0 reads the checkpoint for all, and its step is returned; if there is no such file, 0 is, and
/// nothing changes. As for `load_checkpoint`, build the steps first.
std::int64_t resume(const std::filesystem::path& path, Model& model, Line line = {});

}  // namespace lockstep::distributed
