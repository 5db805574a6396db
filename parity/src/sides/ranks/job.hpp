#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/parity/check.hpp"

// What the commands need when they run as the ranks of a data-parallel job. It all works in one process too.
namespace lockstep::parity {

/// A `distributed::Job`, if the build has MPI.
std::shared_ptr<void> join_job();

int rank_count();
bool is_first_rank();

/// While it lives, the thread works as one process.
class Alone : detail::Override<detail::Replica*> {
 public:
  Alone() : Override(detail::current_replica(), nullptr) {}
};

/// Collective: rank 0's number.
std::int64_t from_first_rank(std::string_view subject, std::int64_t own);

/// Collective: tells `progress`, if there is one. False if any rank is to stop.
bool all_carry_on(const Progress& progress, std::int64_t done, std::int64_t total);

inline constexpr const char* sync_norm = "sync_norm";
/// With several ranks, every scenario has the option sync_norm.
Options with_rank_options(Options options);

/// While it lives, batch norms do as the option sync_norm says.
class NormChoice {
 public:
  explicit NormChoice(const Options& options);

 private:
  std::optional<detail::Override<std::optional<BatchStatistics>>> imposed_;
};

/// Collective: the whole batch's loss, from each shard's. Anything but a float stays this rank's own.
Tensor whole_loss(const std::string& name, const Tensor& loss);

struct Ending {
  int status = 0;
  /// Empty unless the command failed.
  std::string error;
};

/// Waits for all ranks, however far each got. Gives all the highest status, and rank 0 alone the first error.
Ending end_together(const Ending& own);

}  // namespace lockstep::parity
