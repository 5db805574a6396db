#pragma once

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/detail/ranks.hpp"

namespace lockstep::distributed {

/// Whether the program has started MPI, or a launcher has started the process.
bool is_part_of_job();

/// Consecutive runs of bytes in a buffer, one per rank.
struct Parts {
  /// More than 2 GiB in all is an error.
  explicit Parts(std::span<const std::size_t> lengths);

  std::vector<int> sizes;
  std::vector<int> starts;
  std::size_t total = 0;
};

/// All calls of MPI. They only move bytes, since MPI leaves the order of a reduction open. If one fails, MPI ends the
/// job.
class Communicator {
 public:
  using Seconds = std::chrono::duration<double>;

  /// `before_finalize` is called if the program ends MPI while this lives. It must not throw.
  Communicator(std::optional<Seconds> timeout, std::function<void()> before_finalize);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// How many ranks of this machine may run on a core that this one may run on, itself included.
  int ranks_sharing_cores() const;

  void all_gather(const void* own, std::size_t bytes, void* all);
  /// As `all_gather`, for when others may be long in coming: after a while it sleeps between looks. Past the
  /// time limit it throws an `Error` that names the absent ranks, and so does every later call.
  void wait_and_gather(const void* own, std::size_t bytes, void* all);
  /// Each rank has filled its own part of `all`, and gets the others.
  void all_gather_parts(void* all, const Parts& parts);
  /// Sends each other rank its part of `whole`. What rank r sends here arrives at `received + r * pitch`.
  void scatter(const void* whole, const Parts& parts, void* received, std::size_t pitch);

  /// False once the time limit has passed or MPI has ended.
  bool usable() const { return failure_.empty(); }

  detail::Traffic traffic;

 private:
  void count_call(std::size_t bytes_sent);
  static int on_finalize(MPI_Comm self, int key, void* communicator, void* unused);
  /// Tells all other ranks that this one is waiting.
  void report_waiting(int tag);
  /// Marks the ranks that have reported to wait with this tag. Reports of earlier waits are dropped.
  void collect_reports(int tag, std::vector<bool>& present);
  [[noreturn]] void give_up(const std::vector<bool>& present);
  void close();

  std::optional<Seconds> timeout_;
  std::function<void()> before_finalize_;
  int finalize_key_ = MPI_KEYVAL_INVALID;
  /// Why no more calls can be made, or empty.
  std::string failure_;
  std::int64_t waits_ = 0;
  MPI_Comm world_ = MPI_COMM_NULL;
  bool started_mpi_ = false;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace lockstep::distributed
