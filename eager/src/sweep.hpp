#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "ancestry.hpp"
#include "loop_run.hpp"
#include "shared_weights.hpp"

namespace lockstep::detail {

/// The reverse sweep.
class Sweep {
 public:
  /// It looks at no op older than the identity `oldest`. The tape has recorded `end` ops.
  Sweep(Tape& tape, const GradientRequest& request, std::uint64_t oldest, std::size_t end)
      : tape_(tape), request_(request), ancestry_(request, oldest, end) {}

  /// One gradient per tensor and variable of the request, undefined where the targets do not depend on it.
  Tensors run();

 private:
  /// Loops that share their rounds: one of the user's, and those that have taken its gradients.
  struct Family {
    std::vector<std::shared_ptr<LoopHistory>> loops;
    /// For each: whether tensors inside its rounds have received gradients, which it must pass on.
    std::vector<bool> owes;
  };

  /// A loop that the sweep is going back through.
  struct Reversal {
    Family& family;
    LoopRun run;
    /// The products whose weights get their gradient after the last round, in the order of their first use.
    std::vector<std::pair<const History*, Tensor>> gathered;
    /// By the place in its round, the weights, and the op with its rows.
    std::map<std::tuple<std::size_t, const VariableState*, std::string>, std::size_t> gathered_by_key;
    std::size_t gathered_in_round = 0;
  };

  void propagate_between(std::size_t begin, std::size_t end);
  void propagate(const std::shared_ptr<History>& history);
  void receive(const TensorData& data, const Tensor& gradient);
  /// `depth` is how many of the open reversals the total lies within. The others carry it from round to round.
  void add(Tensor& total, std::size_t depth, const Tensor& gradient);
  Tensor take_pending(std::uint64_t identity);
  /// Whether the gradient of the op's weights can wait: it goes into a variable's total and nowhere else.
  bool may_gather(const History& op);
  /// The tensor as the op saw it, with its values back if they were dropped.
  Tensor restore(TensorData data, const History& op);

  // In sweep_loops.cpp.
  /// The outermost loop around the op that the sweep is not inside; null if there is none.
  static LoopHistory* loop_to_enter(const History& op);
  void propagate_through(LoopHistory& loop);
  /// `given` has, by port, the gradients of the loop's results.
  void reverse(const LoopHistory& loop, Tensors given, Family& family);
  void reverse_round(const LoopHistory& loop, std::size_t round, Tensors& given);
  bool gather_over_rounds(const History& op, TensorSpan inputs, const Tensor& gradient);

  Tape& tape_;
  const GradientRequest& request_;
  Ancestry ancestry_;
  /// By identity, the gradients of tensors whose ops have not had their turn.
  std::unordered_map<std::uint64_t, Tensor> pending_;
  /// Outermost first.
  std::vector<Reversal*> reversals_;
  /// The ops of a block follow each other, so one block at a time has its values.
  const RecomputedBlock* recomputed_block_ = nullptr;
  RecomputedBlock::Values recomputed_;
  SharedWeights shared_weights_{[this](const TensorData& data, const Tensor& gradient) { receive(data, gradient); }};
};

}  // namespace lockstep::detail
