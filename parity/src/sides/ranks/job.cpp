#include "sides/ranks/job.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"

#ifdef LOCKSTEP_WITH_MPI
#include "lockstep/distributed.hpp"
#endif

namespace lockstep::parity {
namespace {

using detail::current_replica;
using detail::text;

}  // namespace

std::shared_ptr<void> join_job() {
#ifdef LOCKSTEP_WITH_MPI
  return std::make_shared<distributed::Job>();
#else
  return nullptr;
#endif
}

int rank_count() { return current_replica() == nullptr ? 1 : current_replica()->ranks.size(); }
bool is_first_rank() { return current_replica() == nullptr || current_replica()->ranks.rank() == 0; }

std::int64_t from_first_rank(std::string_view subject, std::int64_t own) {
  return rank_count() == 1 ? own : std::stoll(current_replica()->ranks.gather(subject, text(own)).front());
}

bool all_carry_on(const Progress& progress, std::int64_t done, std::int64_t total) {
  const bool own = !progress || progress(done, total);
  if (rank_count() == 1) return own;
  const std::string subject = text("the end of a step\nstep ", done, " of ", total);
  return std::ranges::all_of(current_replica()->ranks.gather(subject, own ? "" : "stop"), &std::string::empty);
}

Options with_rank_options(Options options) {
  if (rank_count() > 1 && std::ranges::count(options.all(), sync_norm, &Option::name) == 0) {
    options.add({sync_norm, true, "false makes every batch norm see its own rank's shard alone"});
  }
  return options;
}

NormChoice::NormChoice(const Options& options) {
  if (rank_count() > 1 && !options.flag(sync_norm)) {
    imposed_.emplace(current_replica()->imposed, BatchStatistics::per_replica);
  }
}

Tensor whole_loss(const std::string& name, const Tensor& loss) {
  const detail::Override<std::string_view> named(detail::context().site.path, detail::intern(name));
  return is_floating(loss.dtype()) ? detail::mean_over_ranks(loss) : loss;
}

Ending end_together(const Ending& own) {
  if (rank_count() == 1) return own;
  detail::Ranks& ranks = current_replica()->ranks;
  const std::vector<std::string> errors = ranks.leave(own.error);
  Ending ending;
  for (const std::string& status : ranks.gather("the exit status", text(own.status))) {
    ending.status = std::max(ending.status, std::stoi(status));
  }
  const auto first = std::ranges::find_if_not(errors, &std::string::empty);
  if (is_first_rank() && first != errors.end()) {
    ending.error = first == errors.begin() ? *first : text("rank ", first - errors.begin(), ": ", *first);
  }
  return ending;
}

}  // namespace lockstep::parity
