#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <utility>

#include "checked_ranks.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/distributed.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::distributed {
namespace {

using detail::CalledFrom;
using detail::current_replica;

std::atomic<bool> job_exists{false};

std::optional<Communicator::Seconds> time_limit(const JobOptions& options) {
  constexpr const char* variable = "LOCKSTEP_RANK_TIMEOUT";
  const char* const given = std::getenv(variable);
  if (options.timeout) {
    if (options.timeout->count() > 0) return options.timeout;
    throw Error(detail::text("a job's timeout must be above 0 seconds, not ", options.timeout->count()));
  }
  if (given == nullptr) return std::nullopt;
  char* end = nullptr;
  const double seconds = std::strtod(given, &end);
  if (*end == '\0' && seconds > 0) return Communicator::Seconds(seconds);
  throw Error(detail::text(variable, " must be a number of seconds above 0, not \"", given, '"'));
}

}  // namespace

struct Job::State {
  explicit State(std::optional<Communicator::Seconds> timeout) : communicator(timeout, [this] { leave(); }) {}

  void leave() {
    if (current_replica() == &replica) current_replica() = nullptr;
    if (!communicator.usable()) return;
    try {
      ranks.leave(std::uncaught_exceptions() > exceptions ? "it has thrown an exception" : "");
    } catch (const std::exception& error) {
      detail::log_warning(error.what());
    }
  }

  Communicator communicator;
  CheckedRanks ranks{communicator};
  detail::Replica replica{ranks};
  int exceptions = std::uncaught_exceptions();
};

Job::Job() : Job(JobOptions()) {}

Job::Job(const JobOptions& options) {
  const std::optional<Communicator::Seconds> timeout = time_limit(options);
  if (job_exists || !is_part_of_job()) return;
  state_ = std::make_unique<State>(timeout);
  job_exists = true;
  if (state_->ranks.size() == 1) return;
  const int sharing = state_->communicator.ranks_sharing_cores();
  if (sharing > 1 && std::getenv("OMP_NUM_THREADS") == nullptr) {
    const int chosen = thread_count();
    set_thread_count(0);
    set_thread_count(std::clamp(thread_count() / sharing, 1, chosen));
  }
  current_replica() = &state_->replica;
}

Job::~Job() {
  if (state_ == nullptr) return;
  job_exists = false;
  state_->leave();
}

Alone::Alone() : previous_(std::exchange(current_replica(), nullptr)) {}
Alone::~Alone() { current_replica() = previous_; }

int rank() { return current_replica() == nullptr ? 0 : current_replica()->ranks.rank(); }
int rank_count() { return current_replica() == nullptr ? 1 : current_replica()->ranks.size(); }

Named shard(const Named& batch, Line line) {
  const CalledFrom caller(line);
  return current_replica() == nullptr ? batch : current_replica()->shard(batch);
}

Tensor shard(const Tensor& batch, Line line) { return shard(Named{{"batch", batch}}, line).at("batch"); }

Examples shard(std::int64_t batch_size, Line line) {
  const CalledFrom caller(line);
  if (current_replica() == nullptr) return {0, batch_size};
  const auto [first, count] = current_replica()->take_shard(batch_size);
  return {first, count};
}

Tensor sum_over_ranks(const Tensor& x, Line line) {
  const CalledFrom caller(line);
  return detail::sum_over_ranks({x}).front();
}

Tensor mean_over_ranks(const Tensor& x, Line line) {
  const CalledFrom caller(line);
  return detail::mean_over_ranks(x);
}

}  // namespace lockstep::distributed
