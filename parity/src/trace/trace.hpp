#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "lockstep/detail/attributes.hpp"
#include "lockstep/detail/numerics.hpp"
#include "lockstep/phase.hpp"
#include "trace/values.hpp"

// Every `std::string_view` here is a literal or comes from `detail::intern`.
namespace lockstep::parity {

using detail::Attribute;
using detail::AttributeValue;
using detail::Numerics;
using detail::Purpose;

/// Stands for no node and no layer call.
inline constexpr int none = -1;

/// One output of a node.
struct Value {
  int node = none;
  int output = 0;

  friend auto operator<=>(const Value&, const Value&) = default;
};

struct Source {
  /// Empty if the line is not known.
  std::string_view file;
  int line = 0;

  explicit operator bool() const { return !file.empty(); }
  friend auto operator<=>(const Source&, const Source&) = default;
};

/// To and from "file:line".
std::string to_string(const Source& source);
Source source_of(std::string_view place);

/// One round of the loop at a line. They count from 1, in the order in which they run; 0 is outside any loop.
struct LoopRound {
  Source loop;
  std::int64_t number = 0;
};

/// Where a node comes from.
struct Place {
  /// The innermost layer's.
  std::string_view path;
  /// The user's line, and the function that it called there, if that is known.
  Source source;
  std::string_view function;
  /// The line inside an installed library that ran it.
  Source library_source;
  /// Of the innermost loop.
  LoopRound round;

  /// In place of a function, a library may name the option that made it run these ops, such as "Frames::folded".
  bool names_option() const { return function.find("::") != std::string_view::npos; }
};

struct VariableInfo {
  Key key;
  /// Its owner's path, and the line that added the owner; without an owner, its own path and no line.
  std::string_view layer;
  Source definition;
  /// A learning rate is the user's choice, where other variables follow from earlier steps.
  bool is_rate = false;
};

/// One call of a layer, or one optimizer's update of one parameter.
struct LayerCall {
  std::string_view path;
  Source source;
  /// The line that made the layer, which is where its settings are.
  Source definition;
  std::optional<Phase> phase;
  /// Its first argument.
  Value input;
  int parent = none;
  /// Whether its ops are the library's, and so its constants are settings.
  bool built_in = false;
  bool update = false;
};

struct Trace;

/// All that the checker knows of an op. It is the same in every precision.
struct OpInfo {
  std::string_view name;
  std::vector<Attribute> attributes;
  Numerics numerics = detail::undeclared_op;
  bool differentiable = true;
  /// Tells apart ops of one name and equal attributes that have other code behind them.
  std::uint64_t code = 0;
  /// The user's own gradient rule for it: null if it has none, and empty if no gradient has reached it.
  std::shared_ptr<const Trace> rule;
  /// Whether a patch has changed `attributes`, which then override what the node's payload says.
  bool edited = false;
  /// Whether it rounds its operands to bf16. That is no attribute, so that it makes no difference between traces.
  bool in_bf16 = false;

  /// Null for an unknown name.
  const AttributeValue* find(std::string_view attribute) const;
};

struct Node {
  /// A side whose trace spells out its backward pass and its updates needs only the first three.
  enum class Kind {
    data,      ///< a constant, a batch's tensor (with a `key`), or a `variable` as the step found it
    op,        ///< `op` of the inputs
    result,    ///< its input is compared under `key`
    read,      ///< of `variable`; its input is the last write, or the variable's data
    write,     ///< of its input to `variable`
    sweep,     ///< `grad`, of (targets, seeds, tensors); the outputs are the gradients of the tensors
    gradient,  ///< that of `variable`, from the sweep that is its input
    receive,   ///< an optimizer takes its input as the gradient `key` of `variable`
    boundary,  ///< its input, as a constant to `grad`, since it enters a step
    argument,  ///< of a gradient rule, or of a step that is not inlined yet
    step,      ///< a call that the side inlines before it offers its trace
  };

  Kind kind;
  std::vector<Value> inputs;
  /// Of the first output.
  Shape shape;
  DType dtype = DType::f32;
  Place place;
  /// The innermost layer call.
  int call = none;

  std::shared_ptr<const OpInfo> op;
  std::shared_ptr<const VariableInfo> variable;
  std::optional<Key> key;
  /// Of a data node: its values, or any tensor that is equal exactly when they are.
  Tensor data;
  /// What its side needs to replay it. Patches move it along with `op` and `data`.
  std::shared_ptr<const void> payload;

  /// In a shadow: how far its results may be off, relative to their size, because they entered already rounded.
  double uncertainty = 0;
  std::size_t targets = 0;
  std::size_t seeds = 0;
  bool differentiable = true;

  /// The name of the step that it belongs to.
  std::string_view step_name;
  /// Whether it comes from a graph that an earlier call traced.
  bool reused = false;
  /// No result depends on it. It is kept so that the other side's use of such a value can be told as that.
  bool unused = false;

  bool is(Purpose purpose) const { return op != nullptr && op->numerics.purpose == purpose; }
  bool in(Group group) const { return key && key->group == group; }
  /// A number, or data that is neither a variable's nor the batch's.
  bool is_constant() const { return is(Purpose::number) || (kind == Kind::data && !key); }
  bool has_rule() const;
  void set_attribute(std::string_view name, const AttributeValue& value);
};

/// How a branch or a loop went.
struct Decision {
  /// Equal for counterparts: it tells which one this is, in which rounds of which others.
  std::string path;
  Place place;
  /// A branch has one round if it is taken.
  bool is_branch = false;
  std::int64_t rounds = 0;
  std::string_view step_name;
  /// Set for a scan, which has no condition: whether it walks from the end.
  std::optional<bool> scans_backwards;
};

/// The key of a condition's value, when its branch or loop has had that many rounds.
inline Key test_key(const std::string& path, std::int64_t rounds) {
  return {Group::result, '?' + path, static_cast<int>(rounds) + 1};
}
inline bool is_test(const Key& key) { return key.group == Group::result && key.path.starts_with('?'); }

/// One step of one side as a flow of data, from the batch and the variables' values to the results. Nodes come after
/// their inputs, and the order of reads and writes is in the edges, so it can be replayed, and spliced with another.
struct Trace {
  std::vector<Node> nodes;
  std::vector<LayerCall> calls;
  /// For each parameter that ended the step frozen, the outermost frozen layer above it, and the line that froze it.
  std::map<Key, Place> frozen;
  /// Loops are unrolled as they ran. These are in the order in which they ended.
  std::vector<Decision> decisions;
  /// Set if it has loops or branches: the trace as it would be with other decisions, and each condition as a result.
  std::function<Trace(const std::vector<Decision>&)> steered;

  const Node& operator[](int node) const { return nodes[static_cast<std::size_t>(node)]; }
  int size() const { return static_cast<int>(nodes.size()); }

  /// The library layer or optimizer that ran the node, or null.
  const LayerCall* built_in_call(const Node& node) const;
  /// The layer's path, or outside any layer the step's name.
  std::string site_of(const Node& node) const;
  /// A library layer's settings are where it was made, not where it is called.
  Source source_of_setting(const Node& node) const;
};

/// Whether any op, or any of a gradient rule, is `in_bf16`.
bool has_bf16(const Trace& trace);
void mark_unused(Trace& trace);
/// The same trace from another state. Values that do not fit are passed over.
Trace starting_from(Trace trace, const Values& state);
Trace renamed(Trace trace, const Renames& renames);

/// A rank for each result and layer, lower for what the data reaches first. Within one update losses come before
/// statistics, then gradients from the last layer to the first, then weights and optimizer state.
struct FlowOrder {
  std::map<Key, std::int64_t> results;
  std::map<std::string, std::int64_t> layers;
};

FlowOrder flow_order(const Trace& trace);

}  // namespace lockstep::parity
