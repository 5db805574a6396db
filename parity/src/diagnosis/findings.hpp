#pragma once

#include <variant>

#include "diagnosis/script_findings.hpp"
#include "trace/observations.hpp"

// What the checker can find. report/ alone turns these into words.
namespace lockstep::parity {

struct OtherPhase {
  /// The outermost call whose phases differ.
  std::string_view layer;
  Both<Phase> phases;
  /// How often the step updates the moving statistics at the finding's site.
  Both<std::size_t> updates;

  bool changes_output() const { return phases.left == Phase::eval || phases.right == Phase::eval; }
};

/// Attributes of one op.
struct OtherSetting {
  Both<Node> nodes;
  std::vector<std::string_view> attributes;
  /// The layer or function that the user gave them to.
  std::string_view owner;
};

/// A number, or data from the host or the batch.
struct OtherConstant {
  Both<Node> nodes;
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

/// Where two gradient rules part; nothing is a rule's end.
struct OtherRule {
  Both<std::optional<Node>> nodes;
};

/// What one side does where the other does something else.
struct Branch {
  /// The functions and layers that it runs there, in order.
  std::vector<std::string_view> functions;
  /// Without any: the value that it takes, unless it lacks the result altogether.
  std::optional<Node> operand;
  /// Whether it passes on just what the other side's functions take.
  bool passes_on = false;
};

struct OtherOps {
  Both<Branch> branches;
  bool random = false;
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
  Both<Node> operands;
};

struct OtherFactor {
  /// Each is a multiplier, or with `divides` a divisor.
  Both<double> numbers{1, 1};
  Both<bool> divides;
};

struct SumAgainstMean {
  Which mean;
};

/// A variable is written more often on one side.
struct WriteCount {
  Key key;
  Both<std::size_t> counts;
  /// Whether the other side has the layer frozen.
  bool frozen = false;
};

struct WriteOrder {
  Both<std::pair<Source, Source>> lines;
  bool random = false;
};

struct KernelFault {
  enum class Kind {
    two_kernels,   ///< each side has its own for one op
    unsteady,      ///< it gives other bits for the same inputs
    unreproduced,  ///< a replay does not give the result `name`
    inaccurate,    ///< in f32 it is far from its f64 result
  };

  Kind kind;
  std::string name;
  Which side = Which::left;
  Tensor found;
  Tensor expected;
};

/// A setting with which a program gives what a record holds.
struct Convention {
  enum class Kind { attribute, learning_rate, padding, inner_gradient, factor, optimizer_factor };

  Kind kind;
  std::string_view attribute;
  Both<AttributeValue> values;
};

/// Each rank's batch norm sees its own shard.
struct PerReplicaNorm {};

/// What two records of the Python recorder say of themselves.
struct Declared {
  enum class Kind {
    setting,
    phase,
    statistics_moved,    ///< on the side whose value is 1; `setting` is what holds them still on the other, if known
    statistics_updates,  ///< the values count them
    parameter_updates,
    optimizer,
    layer,
    output,  ///< it differs after that of `names`, if any, agreed
    dropout_mask,
    replaced_batch,
    replaced_state,
    name,  ///< only the side whose value is 1 has it; the other has `names`
  };

  Kind kind;
  /// The kind of layer or optimizer, and the setting.
  std::string owner;
  std::string setting;
  Both<DeclaredValue> values;
  std::vector<std::string> names;
  /// The channels of the flattened image that the recorder took the layer's input for, if the sides differ in that.
  std::int64_t flattened = 0;
  Both<std::string> frameworks;

  friend bool operator==(const Declared&, const Declared&) = default;
};

/// A difference between the sides, and where it is.
struct Finding {
  std::variant<OtherPhase, OtherSetting, OtherConstant, OtherVariable, OtherFirstValues, OtherName, OtherRule, OtherOps,
               OtherArguments, OtherInput, OtherFactor, SumAgainstMean, WriteCount, WriteOrder, KernelFault, Convention,
               PerReplicaNorm, Declared, ScriptDifference, Rounding, Edited>
      what;
  /// The layer's path; outside any layer, the step's name.
  std::string site;
  Both<Source> sources;
  /// Whose line to look at first, if it has one.
  Which first = Which::left;
  /// The line to look at first, where that is chosen otherwise, such as one that gives a constant its value.
  Source first_source;
  Source library_source;
  /// Further layers where the same line has the same effect; `site` may be among them.
  std::vector<std::string> other_sites;
  bool confirmed = false;
  /// The kind of experiment that has confirmed it.
  Evidence evidence = Evidence::replay;
  /// What reruns have proved, or of an `Edited` that is not confirmed, what they have left.
  std::vector<SourceEdit> edits;
  /// The line of the op, where `first_source` is an edit's.
  Source op_source;
  /// All lines that lead to it.
  Both<std::vector<Source>> leads;
  std::int64_t step = 0;
  /// The side whose part in it comes from a graph that an earlier call traced, if only one's does.
  std::optional<Which> reused;
};

/// All that a check has found.
struct Diagnosis : Observations {
  std::vector<Finding> findings;
  /// Whether patching every finding brought the sides together.
  bool complete = false;
  /// Whether two records' findings were worked out from their tensors.
  bool recomputed = false;
};

}  // namespace lockstep::parity
