#pragma once

#include <cstdint>
#include <functional>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/error.hpp"

// What `cond`, `while_loop` and `scan` hand to the executors. A branch is a loop of one round or none.
namespace lockstep::detail {

struct LoopValues {
  Tensors state;
  /// Of a round: its own. Of a loop: those of all rounds, stacked.
  Tensors outputs;
};

/// What decides a loop's rounds.
struct Rounds {
  enum class Kind {
    scan,    ///< one for each position of its sequences
    branch,  ///< one, if its condition holds
    repeat,  ///< as long as the last tensor of its state is true
  };

  Kind kind;
  /// Only for a scan: how many there are, the axis of its sequences and outputs, and whether the last comes first.
  std::int64_t count = 0;
  int axis = 0;
  bool reverse = false;
};

struct Loop {
  Rounds rounds;
  Site site;
  Tensors state;
  Tensors sequences;
  /// Of a branch.
  Tensor condition;
  /// Keeps the types of the state. A branch may return more of it than it was given, which is zeros if it is not taken.
  std::function<LoopValues(const Tensors& state, const Tensors& slices)> body;
};

/// One run of a body, while it goes on.
struct OpenRound {
  /// Both are unique within a step. The loops that take a loop's gradient open its rounds again, under its numbers.
  std::uint64_t number = 0;
  std::uint64_t loop = 0;
  const OpenRound* outer = nullptr;
  /// The tracer's number for the body, or 0.
  int body = 0;
  /// See `DryRun`.
  bool dry = false;
};

/// Whether an open round has this as its `number` or `loop`.
bool is_open(std::uint64_t OpenRound::* field, std::uint64_t number);
/// The value of a condition that has been computed.
bool is_true(const Tensor& condition);

/// A body that has no round is still run once without values, as a graph traces it. So in both modes it makes its
/// variables, has its types checked, and gives zeros as the gradient of what it uses. This takes the ops and writes of
/// such a round, and passes on all others.
class DryRun final : public StackedExecutor {
 public:
  static bool active() { return context().round != nullptr && context().round->dry; }
  /// One without values.
  static Tensor tensor_of(const Type& type);

  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  void update(const Update& update) override;
};

/// Host code has asked for the values of a tensor that is traced, or belongs to a dry run.
class ValueUnknown : public Error {
 public:
  explicit ValueUnknown(const Error& error) : Error(error) {}
};

}  // namespace lockstep::detail
