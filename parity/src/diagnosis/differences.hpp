#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "trace/observations.hpp"
#include "trace/turn.hpp"

// The ways in which two sides can differ, for programs, records, ranks and scripts alike. report/ alone turns these
// into words. Where only one side has a difference, that is the `side` of its `Finding`.
namespace lockstep::parity {

/// A script's values are texts, as its own language writes them.
struct NamedValues {
  std::string name;
  Both<AttributeValue> values;
};

/// A value that an op takes. Only its adapter can read a script's node, so that has a name instead.
using Operand = std::variant<Node, std::string>;

// Settings and values.

struct OtherPhase {
  /// The outermost call whose phases differ.
  std::string layer;
  Both<Phase> phases;
  /// How often the step updates the moving statistics at the finding's site.
  Both<std::size_t> updates{};

  bool changes_output() const { return phases.left == Phase::eval || phases.right == Phase::eval; }
};

struct OtherSetting {
  enum class Role {
    plain,
    draw,
    loader,
    convention,      ///< of two frameworks, each in its own terms
    inner_gradient,  ///< whether a gradient is differentiated again
  };

  /// The layer, optimizer or function that the user gave them to.
  std::string owner;
  std::vector<NamedValues> settings;
  Role role = Role::plain;
  /// The side whose optimizer has loaded a state and has a schedule, if only one's has.
  std::optional<Which> resumed;
};

/// A number, or data from the host or the batch.
struct OtherConstant {
  Both<Operand> operands;
  /// The library layer that made it from its options, if one did.
  std::string_view layer;
};

/// A variable as the step found it: a rate, a count of draws, or a weight of another shape.
struct OtherVariable {
  Key key;
  Both<Tensor> values;
};

struct OtherFirstValues {
  Key key;
  Both<Tensor> values;
};

struct OtherName {
  Both<std::string> paths;
};

struct OtherFactor {
  /// Each is a multiplier, or with `divides` a divisor.
  Both<double> numbers{1, 1};
  Both<bool> divides;
};

/// Whole numbers, such as positions, that are off by a constant. `last` has each side's last.
struct OtherIndex {
  Both<std::int64_t> last{};
};

// Ops.

/// What one side does where the other does something else.
struct Branch {
  /// The functions and layers that it runs there, in order.
  std::vector<std::string_view> functions;
  /// Without any: the value that it takes, unless it lacks the result altogether.
  std::optional<Node> operand;
  /// Whether it passes on just what the other side's functions take, and whether it calls them too, to no effect.
  bool passes_on = false;
  bool is_idle = false;
};

struct OtherOps {
  enum class Role { plain, draw, layer, optimizer, backward };

  Both<Branch> branches;
  Role role = Role::plain;
  /// Those in which the first ops differ, where that is not all.
  std::vector<NamedValues> settings;
  /// If the right's result is a multiple of the left's, and whether it has the left's elements in another order.
  std::optional<double> factor;
  bool reordered = false;
};

struct Finding;

/// The sides take other branches at `line`, or give a loop another number of rounds.
struct OtherCourse {
  std::string_view function;
  bool is_branch = false;
  Both<std::int64_t> rounds{};
  Source line;
  /// The difference in the condition that a replay has shown to decide it, if there is one.
  std::shared_ptr<const Finding> condition;
  /// The side that has no such call. Its rounds only tell which way it differs.
  std::optional<Which> in_host_code;
  /// Set for a scan.
  std::optional<Both<bool>> backwards;
};

/// Both sides call one function or layer, which then runs other ops.
struct OtherArguments {
  std::string_view owner;
  bool is_layer = false;
  Both<Shape> results;
};

/// One call of a layer or function is given another tensor.
struct OtherInput {
  std::string_view owner;
  Both<Operand> operands;
};

struct SumAgainstMean {
  Which mean;
};

/// The op `owner` spreads both its operands to a size that the other side has nowhere.
struct Broadcast {
  std::string owner;
  Both<Shape> operands;
  Shape result;
};

struct KernelFault {
  enum class Kind {
    two_kernels,   ///< each side has its own for one op
    unsteady,      ///< it gives other bits for the same inputs
    unreproduced,  ///< a replay does not give the result `name`
    inaccurate,    ///< it is far from its f64 result
  };

  Kind kind;
  std::string name;
  Tensor found;
  Tensor expected;
  /// Without those tensors: its error, and what rounding would explain, relative to its size.
  double error = 0;
  double noise = 0;
};

// Gradients.

/// Where two gradient rules part; nothing is a rule's end.
struct OtherRule {
  Both<std::optional<Node>> nodes;
};

struct GradientStop {
  std::string how;
};

/// It adds to the gradient of an earlier step.
struct GradientKept {};

/// A backward pass that finite differences refute. `op` is empty for a rule that the user wrote.
struct WrongGradient {
  std::string op;
  double by_backward = 0;
  double by_differences = 0;
  /// Whether the other side's is right.
  bool is_against_other = false;
};

struct ScaledLoss {
  double factor = 1;
  /// What takes the gradients before they are divided by it, if anything does.
  std::string user;
};

// State.

/// A variable is written more often on one side.
struct WriteCount {
  Key key;
  Both<std::size_t> counts;
};

struct WriteOrder {
  Both<std::pair<Source, Source>> lines;
  bool random = false;
};

struct NotTrained {
  enum class Reason { absent, frozen, no_gradient, no_optimizer };

  std::string name;
  Reason reason;
};

/// It trains two tensors apart that are one on the other side.
struct Untied {
  Both<std::string> names;
};

/// It does not go on from the state that the other side's optimizer does.
struct OptimizerRestart {
  std::string optimizer;
};

/// A layer runs once more, and so updates its statistics or draws again.
struct FurtherCall {
  std::string layer;
  /// Whether checkpointing runs it, in the backward pass.
  bool is_recomputed = false;
  bool draws = false;
};

/// One draw gives other numbers. With equal seeds, its generators are in other states.
struct OtherStream {
  Both<std::string> seeds;
};

/// Two runs of one script take other numbers, or another order, from a source that nothing has seeded.
struct Unseeded {
  enum class Source { python, numpy, entropy, framework, hash, changing_seed };

  Source source;
};

// A batch that one side splits, over micro-batches or ranks.

struct PartWeights {
  Both<std::vector<double>> weights;
  /// Whether no collective lies between the ranks' gradients and the update.
  bool is_unreduced = false;
};

/// `owner` works across the examples of a part.
struct MixesExamples {
  std::string owner;
  /// Whether a replay with the statistics of all ranks was tried.
  bool can_synchronise = false;
};

/// The parts are not the other side's examples.
struct OtherExamples {
  std::vector<NamedValues> loader_settings;
};

/// Ranks do not work out together what the other side does.
struct RankFault {
  enum class Kind {
    spare_reduction,
    sum_for_mean,
    mean_for_sum,
    missing_reduction,
    norm_of_shard,
    drifting_replica,  ///< of the weight `op`
    other_number,      ///< `rank` gives `op` the right of the `numbers`, and the first rank the left
    own_line,
  };

  Kind kind;
  std::string op;
  /// If only one rank has it.
  std::optional<int> rank;
  Both<AttributeValue> numbers;
};

/// Nothing is known of it but the finding's edits.
struct Edited {};

using Disagreement =
    std::variant<OtherPhase, OtherSetting, OtherConstant, OtherVariable, OtherFirstValues, OtherName, OtherFactor,
                 OtherOps, OtherArguments, OtherInput, SumAgainstMean, Broadcast, KernelFault, OtherRule, GradientStop,
                 GradientKept, WrongGradient, ScaledLoss, WriteCount, WriteOrder, NotTrained, Untied, OptimizerRestart,
                 FurtherCall, OtherStream, PartWeights, MixesExamples, OtherExamples, OtherIndex, Unseeded, Rounding,
                 RankFault, OtherCourse, Edited>;

/// The attributes with these names, of two ops that both have them.
inline std::vector<NamedValues> values_of(const std::vector<std::string_view>& names, const OpInfo& left,
                                          const OpInfo& right) {
  std::vector<NamedValues> values;
  values.reserve(names.size());
  for (const std::string_view name : names)
    values.push_back({std::string(name), {*left.find(name), *right.find(name)}});
  return values;
}

}  // namespace lockstep::parity
