#include "communicator.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep::distributed {
namespace {

bool mpi_is_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

bool mpi_has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

void start_mpi() {
#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION < 5
  // Our messages fit a cache. Where cores share one, two copies through it take half as long as one by the kernel.
  setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", /*overwrite=*/0);
#endif
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
}

}  // namespace

bool is_part_of_job() {
  // Set by Open MPI's mpirun, by launchers that speak PMIx, and by those that speak PMI, such as MPICH's.
  constexpr std::array marks{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
  return std::ranges::any_of(marks, [](const char* mark) { return std::getenv(mark) != nullptr; }) || mpi_is_started();
}

Parts::Parts(std::span<const std::size_t> lengths) {
  for (const std::size_t length : lengths) {
    if (length > INT_MAX - total) throw Error("the ranks cannot exchange more than 2 GiB at once");
    sizes.push_back(static_cast<int>(length));
    starts.push_back(static_cast<int>(total));
    total += length;
  }
}

Communicator::Communicator(std::optional<Seconds> timeout, std::function<void()> before_finalize)
    : timeout_(timeout), before_finalize_(std::move(before_finalize)) {
  if (mpi_has_ended()) throw Error("MPI has ended, and cannot start twice in a process: keep one Job for all the work");
  started_mpi_ = !mpi_is_started();
  if (started_mpi_) start_mpi();
  MPI_Comm_dup(MPI_COMM_WORLD, &world_);
  MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(world_, &rank_);
  MPI_Comm_size(world_, &size_);
  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, while all of MPI still works.
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &finalize_key_, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, finalize_key_, this);
}

Communicator::~Communicator() {
  if (mpi_has_ended()) return;
  // Ending MPI would wait for a rank that is absent. The launcher ends the job when a process exits without it.
  const bool finalize = started_mpi_ && usable();
  before_finalize_ = nullptr;
  MPI_Comm_delete_attr(MPI_COMM_SELF, finalize_key_);
  MPI_Comm_free_keyval(&finalize_key_);
  if (finalize) MPI_Finalize();
}

int Communicator::on_finalize(MPI_Comm /*self*/, int /*key*/, void* communicator, void* /*unused*/) {
  static_cast<Communicator*>(communicator)->close();
  return MPI_SUCCESS;
}

void Communicator::close() {
  if (before_finalize_) before_finalize_();
  if (!usable()) {
    if (before_finalize_) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    return;
  }
  MPI_Comm_free(&world_);
  failure_ = "MPI has ended";
}

int Communicator::ranks_sharing_cores() const {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(world_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int neighbours = 0;
  MPI_Comm_size(machine, &neighbours);
  cpu_set_t own{};
  sched_getaffinity(0, sizeof own, &own);
  std::vector<cpu_set_t> all(neighbours);
  MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, machine);
  MPI_Comm_free(&machine);
  int sharing = 0;
  for (cpu_set_t& cores : all) {
    CPU_AND(&cores, &cores, &own);
    if (CPU_COUNT(&cores) > 0) ++sharing;
  }
  return std::max(sharing, 1);
}

void Communicator::count_call(std::size_t bytes_sent) {
  ++traffic.calls;
  traffic.bytes_sent += static_cast<std::int64_t>(bytes_sent);
}

void Communicator::all_gather(const void* own, std::size_t bytes, void* all) {
  MPI_Allgather(own, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, world_);
  count_call(bytes * (size_ - 1));
}

void Communicator::report_waiting(int tag) {
  for (int other = 0; other < size_; ++other) {
    if (other == rank_) continue;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(nullptr, 0, MPI_BYTE, other, tag, world_, &request);
    MPI_Request_free(&request);
  }
}

void Communicator::collect_reports(int tag, std::vector<bool>& present) {
  MPI_Status status{};
  for (int found = 0; MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world_, &found, &status) == MPI_SUCCESS && found != 0;) {
    MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, world_, MPI_STATUS_IGNORE);
    if (status.MPI_TAG == tag) present[status.MPI_SOURCE] = true;
  }
}

void Communicator::give_up(const std::vector<bool>& present) {
  std::vector<int> absent;
  for (int other = 0; other < size_; ++other) {
    if (!present[other]) absent.push_back(other);
  }
  failure_ = detail::text("rank ", rank_, " has waited ", timeout_->count(), " s for ",
                          absent.empty()       ? "the network"
                          : absent.size() == 1 ? "rank "
                                               : "ranks ",
                          detail::list_some(absent), ", which is the job's time limit");
  throw Error(failure_);
}

void Communicator::wait_and_gather(const void* own, std::size_t bytes, void* all) {
  using namespace std::chrono_literals;
  if (!usable()) throw Error(failure_);
  // MPI promises tags up to 32,767.
  const auto tag = static_cast<int>(++waits_ % 32'768);
  // A collective cannot be cancelled, so after a time-out it keeps its buffer.
  static auto& gathered = *new std::vector<std::byte>;
  gathered.resize(bytes * size_);
  std::memcpy(gathered.data() + bytes * rank_, own, bytes);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, gathered.data(), static_cast<int>(bytes), MPI_BYTE, world_, &request);
  std::vector<bool> present;
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (waited > 10ms) std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 100, 2ms));
    if (!timeout_ || waited < std::min<Seconds>(*timeout_ / 4, 1s)) continue;
    if (present.empty()) {
      present.resize(size_);
      present[rank_] = true;
      report_waiting(tag);
    }
    collect_reports(tag, present);
    if (waited >= *timeout_) give_up(present);
  }
  std::memcpy(all, gathered.data(), gathered.size());
  count_call(bytes * (size_ - 1));
}

void Communicator::all_gather_parts(void* all, const Parts& parts) {
  MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, all, parts.sizes.data(), parts.starts.data(), MPI_BYTE, world_);
  count_call(static_cast<std::size_t>(parts.sizes[rank_]) * (size_ - 1));
}

void Communicator::scatter(const void* whole, const Parts& parts, void* received, std::size_t pitch) {
  const Parts slots(std::vector(size_, pitch));
  std::vector<int> sent = parts.sizes;
  std::vector<int> arriving(size_, parts.sizes[rank_]);
  sent[rank_] = arriving[rank_] = 0;
  MPI_Alltoallv(whole, sent.data(), parts.starts.data(), MPI_BYTE, received, arriving.data(), slots.starts.data(),
                MPI_BYTE, world_);
  count_call(parts.total - parts.sizes[rank_]);
}

}  // namespace lockstep::distributed
