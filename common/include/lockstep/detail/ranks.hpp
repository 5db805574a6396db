#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/named.hpp"
#include "lockstep/ops/normalization.hpp"
#include "lockstep/variable.hpp"

// What ops, layers and optimizers know of data-parallel training. The module `distributed` supplies the `Ranks`.
namespace lockstep::detail {

/// `total` may be the very memory of `own`.
struct Summand {
  const void* own;
  void* total;
  std::int64_t count;
};

/// What one rank has done so far.
struct Traffic {
  std::int64_t collectives = 0;
  /// Calls of the transport's own collectives, of which each of ours makes two or more.
  std::int64_t calls = 0;
  std::int64_t bytes_sent = 0;
};

/// How far a rank has come since the ranks last took one state. Ranks that differ in it are at different steps.
struct RankProgress {
  std::int64_t shards = 0;
  /// Steps that threw, and batches that could not be loaded.
  std::int64_t failures = 0;

  friend bool operator==(const RankProgress&, const RankProgress&) = default;
};

/// The processes of a job. All call the same collectives in the same order. A `subject` says what a collective is for:
/// the op in its first line, details in any further ones. If the subjects, the layers of `context().site` or the
/// `progress` differ between ranks, every rank throws an `Error` with the bare cause, and no data moves.
class Ranks {
 public:
  Ranks() = default;
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Traffic traffic() const = 0;

  /// Adds in the order of the ranks, so that all get the same bits. The subject must fix the dtype and the counts.
  virtual void sum(std::string_view subject, DType dtype, std::span<const Summand> summands) = 0;
  /// Every rank's bytes, which may differ in length.
  virtual std::vector<std::string> gather(std::string_view subject, std::string_view own) = 0;
  /// Waits until all ranks have called it, and returns the reason that each gave, if any. Until then, each collective
  /// of the others fails and quotes this rank's reason.
  virtual std::vector<std::string> leave(std::string_view reason) = 0;

  RankProgress progress;
};

/// Some examples of a batch.
struct Shard {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// This process's part in a job of several ranks.
struct Replica {
  explicit Replica(Ranks& job);

  /// This rank's part of a batch, which the steps from now on take their inputs to be. Shards differ by one example at
  /// most, and the larger come first.
  Shard take_shard(std::int64_t batch_size);
  /// `take_shard`, along the first axis of each tensor. Scalars stay whole.
  Named shard(const Named& batch);

  Ranks& ranks;
  /// The f64 scalar count / batch size, and the i64 pair (first, count). As variables, they leave no trace stale.
  Variable share;
  Variable place;
  bool empty = false;
  /// Overrides the choice of every batch norm.
  std::optional<BatchStatistics> imposed;
};

/// Of the calling thread. Null where it works alone: collectives then see one rank.
Replica*& current_replica();

/// For the calling thread's rank, if it is one: a step has thrown, or a batch could not be loaded.
void count_failure();

/// Bytes that are equal while the current replica makes a step's host code do the same.
std::string replica_key();

/// Each tensor's sum over the ranks, in one collective. Op "sum_over_ranks", which is its own gradient. The tensors
/// have one dtype. `about` becomes part of the subject.
Tensors sum_over_ranks(const Tensors& tensors, std::string about = {});

/// The whole batch's mean, from a mean over each shard. That of an empty shard is ignored.
Tensor mean_over_ranks(const Tensor& x);

struct Dissent {
  std::string name;
  /// The first rank whose tensor of that name is not rank 0's, or which alone has or lacks it.
  int rank = 0;
};

/// Compares each rank's tensors with rank 0's, by a 64-bit digest of their bits. All ranks get the same list.
std::vector<Dissent> find_dissent(Ranks& ranks, const Named& own);

}  // namespace lockstep::detail
