#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

/// The ops of one call of `recompute`. The tape records them as ever, but without the values that they make; the sweep
/// gets those by running the ops again. All that came from outside, each read of a variable included, is kept as it
/// was. So no host code runs twice, nothing is written or drawn twice, and every gradient has the same bits.
class RecomputedBlock {
 public:
  /// Values by the identities of the tensors that had them.
  using Values = std::unordered_map<std::uint64_t, TensorData>;

  /// The one that the tape is filling on this thread, or null.
  static std::shared_ptr<RecomputedBlock>& open();
  /// While a block's ops run again, a number that is its own within the step; otherwise 0. A graph must not merge ops
  /// that differ in it.
  static std::size_t running();

  void add(const Op& op, TensorSpan inputs, TensorSpan outputs);
  /// If the block made these values, takes them out of `data` and notes that they will be needed.
  void drop_values(TensorData& data);
  /// Those that were dropped. `number` is what `running` gives meanwhile.
  Values run_again(std::size_t number) const;

 private:
  struct Call {
    /// None for a view, whose rule could own this block through the tensors that it captured.
    std::optional<Op> op;
    Site site;
    std::vector<std::uint64_t> inputs;
    std::vector<std::uint64_t> outputs;
    Type first_output;
  };

  std::vector<Call> calls_;
  Values from_outside_;
  std::unordered_set<std::uint64_t> made_;
  std::unordered_set<std::uint64_t> dropped_;
};

}  // namespace lockstep::detail
