#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sides/script/sketch.hpp"
#include "trace/turn.hpp"

// What an adapter says of one turn of a script. docs/adapters.md has the format.
namespace lockstep::parity::script {

/// The user's lines that led somewhere, the innermost first.
using Lines = std::vector<Source>;
inline Source innermost(const Lines& lines) { return lines.empty() ? Source() : lines.front(); }
/// Adds those that are not there yet.
void append(Lines& lines, const Lines& more);

/// Names and values as the script's language writes them.
using Settings = std::map<std::string, std::string>;

/// Settings under names that all frameworks share: each as a number, and as the user knows it.
using Conventions = std::map<std::string, std::pair<double, std::string>>;

/// A layer, or a loader of data.
struct Layer {
  std::string path;
  std::string type;
  /// Whether its code is a library's, so that the user's say in it is its settings.
  bool built_in = false;
  Lines made;
  Settings settings;
  std::optional<bool> training;
  Lines phase_lines;
  Conventions conventions;
  /// The lines that last froze or thawed it.
  Lines frozen;
  /// By name: the lines that last gave it a setting or a weight, if those are not the ones that made it.
  std::map<std::string, Lines> written;
  /// Whether its buffers are moving statistics.
  bool keeps_statistics = false;
};

enum class Stage { forward, backward, accumulate, update };

struct Site {
  Lines lines;
  Source library;
  std::string_view function;
  /// Tells apart the places inside one library layer, where it is not the framework's own.
  std::string_view code;
  /// The first line's code, without spaces. It lines two scripts' ops up, wherever in their files that line stands.
  std::string_view text;
  std::shared_ptr<const Layer> layer;
  std::shared_ptr<const Layer> loader;
  std::optional<bool> training;
  Lines phase_lines;
  Stage stage = Stage::forward;
  /// The user wrote this part of a backward pass; a backward pass runs this part of the forward pass again.
  bool custom = false;
  bool recomputed = false;
  bool compiled = false;
};

/// A tensor in a file, which is removed with the last reference to it.
class Stored {
 public:
  explicit Stored(Json description) : description_(std::move(description)), file_(description_.value("file", "")) {}
  Stored(const Stored&) = delete;
  Stored& operator=(const Stored&) = delete;
  ~Stored();

  const Json& description() const { return description_; }

 private:
  Json description_;
  std::filesystem::path file_;
};

/// How data entered the trace.
struct DataOrigin {
  enum class Kind {
    data,
    draw,
    opaque,   ///< the result of an `op` that cannot be replayed
    earlier,  ///< an earlier turn has left it
    unseen,   ///< something has written it behind the adapter's back
  };
  Kind kind = Kind::earlier;
  std::string op;
  Settings settings;
  std::string seed;
  /// Of a draw: equal for two from one distribution, and for two that one seed gives the same numbers.
  std::string law;
  std::string generator;
  /// The value itself, if it is small and the adapter gives it.
  std::string text;
};

enum class AttributeRole {
  address,  ///< it says where the op reads
  factor,   ///< it is 1 unless a line says otherwise
  sign,     ///< such a factor of the second operand
};

/// Of each node.
struct Payload {
  std::shared_ptr<const Site> site;
  Json call;
  std::vector<Shape> outputs;
  /// Of the outputs in the real run, such as "bfloat16".
  std::vector<std::string_view> formats;
  std::shared_ptr<const Stored> stored;
  DataOrigin origin;
  bool is_view = false;
  int rank = 0;
  std::map<std::string_view, AttributeRole> roles;
  /// Of a stop: whether a layer makes such stops itself, as batch norm does, and does not merely run behind one.
  bool is_layers_own = false;
  /// A hash of its real result, if the check has asked.
  std::optional<std::int64_t> bits;
};

inline const Payload& payload_of(const Node& node) { return *static_cast<const Payload*>(node.payload.get()); }
inline const Site& site_of(const Node& node) { return *payload_of(node).site; }

inline const Shape& shape_of(const Trace& trace, Value value) {
  return payload_of(trace[value.node]).outputs[value.output];
}
inline std::string_view format_of(const Trace& trace, Value value) {
  return payload_of(trace[value.node]).formats[value.output];
}
inline bool is_from_earlier_turn(const Node& node) {
  return node.kind == Node::Kind::data && payload_of(node).origin.kind == DataOrigin::Kind::earlier;
}
inline bool is_float(const Trace& trace, Value value) {
  return format_of(trace, value).find("float") != std::string_view::npos;
}
/// The relative distance between a format's neighbouring values; 0 for f64 and for whole numbers.
double ulp_of(std::string_view format);
/// Of its coarsest output.
double ulp_of(const Node& node);
/// By node: whether one of the values is, or is computed from, its result.
std::vector<bool> ancestors_of(const Trace& trace, const std::vector<Value>& values);

// Ops that every adapter knows.
/// Its input, which a compiled graph has given with other bits. An audit has judged those.
inline constexpr std::string_view compiled_op = "@real";
inline constexpr std::string_view copy_op = "copy";
inline constexpr std::string_view scale_op = "@scale";
inline constexpr std::string_view sum_op = "@sum";
inline constexpr std::string_view power_op = "@power";
/// Its input in the shape `split`, with an axis rolled if there is a `roll`, with its axes in `order`, in the shape
/// `size`.
inline constexpr std::string_view layout_op = "@layout";
/// Runs of its input's elements, each given in `spans` by its start and length.
inline constexpr std::string_view select_op = "@select";
/// Adds `offset` to whole numbers. Those that would fall below zero, as padding does, stop there.
inline constexpr std::string_view shift_op = "@shift";
inline constexpr std::string_view stop_op = "@stop";
inline bool is_stop(const Node& node) { return node.op != nullptr && node.op->name == stop_op; }

/// Appends such an op, with the site of its first input, and its shape unless one is given.
Value append_op(Trace& trace, std::string_view name, const std::vector<Value>& inputs,
                std::vector<Attribute> attributes = {}, const std::optional<Shape>& given = std::nullopt);

using Extents = std::vector<std::int64_t>;

/// The attributes of a `layout_op` that does not roll.
struct Relayout {
  Extents split;
  Extents order;
  Extents size;
};
Value laid_out(Trace& trace, Value value, const Relayout& layout);

/// Of an op that takes values from several ranks: "sum", "avg", "join", "receive" or the like. Otherwise empty.
std::string_view collective_of(const Node& node);

struct Update {
  /// The optimizer's class; empty for an update by hand.
  std::string type;
  std::shared_ptr<const Site> site;
  /// How many updates the optimizer has made.
  std::int64_t count = 0;
  Lines made;
  Lines loaded;
  Lines schedulers;
  Lines scheduled;
  /// By name: the lines that write a setting which has changed without a scheduler.
  std::map<std::string, Lines> written;
};

/// What the flow of data says of a tensor.
struct Lineage {
  /// The value of the last turn that it was made from, and has replaced.
  std::optional<Value> earlier;
  /// Whether it has had a say in a loss or an update, so that any difference in it shows there.
  bool feeds = false;
  /// Whether it is made from weights and from itself alone.
  bool is_average = false;
  /// Whether the same line has written it in the last turn too.
  bool is_steady = false;
  /// Of a weight that each update only copies from another tensor, which carries the training on: that tensor.
  std::optional<Value> master;
};

/// Where a rank's part of a tensor lies in the whole.
struct Placement {
  Shape whole;
  /// Its first element's index; if `is_flat`, in the flattened whole.
  Extents start;
  bool is_flat = false;
  /// The ranks whose parts add up to `divisor` times the whole.
  std::vector<int> ranks;
  std::int64_t divisor = 1;
  /// Equal for copies that the framework means to keep equal.
  std::optional<int> mesh;
};

/// A parameter, a buffer, or any other tensor that a script carries from step to step.
struct StateTensor {
  std::string name;
  bool is_parameter = false;
  bool frozen = false;
  /// Whether training has written it in this turn.
  bool changed = false;
  std::shared_ptr<const Layer> layer;
  Value after;
  /// Its axes in the order that all frameworks share. Empty where that is the framework's own.
  std::vector<std::int64_t> axes;
  Lineage lineage;
  // Only if an optimizer has it.
  std::shared_ptr<const Update> update;
  Value before;
  std::optional<Value> gradient;
  std::map<std::string, Value> slots;
  Settings settings;
  Conventions conventions;

  // With several ranks, `name` says which, and `local_name` is what that rank calls it.
  int rank = 0;
  std::string local_name;
  /// A checksum of a weight as it was first seen, unless all its elements were equal.
  std::int64_t start = 0;
  /// Under "" the tensor's own, and under "gradient" and "slots/NAME" those that may differ from it.
  std::map<std::string, Placement> placements;
};

/// Another rank's copy of a weight in a step's `state`.
struct Replica {
  std::size_t original;
  StateTensor tensor;
};

struct Gradient {
  Value of;
  /// Nothing if the framework sent none, which stands for zero.
  std::optional<Value> value;
  bool is_leaf = false;
  /// False where the framework departs from the derivative on purpose.
  bool exact = true;
  /// A leaf's name, if it is a `StateTensor`.
  std::string parameter;
};

/// One backward pass from a scalar.
struct Loss {
  /// As the script means it, and the value and seed that the pass started from, which may be scaled.
  Value value;
  Value root;
  Value seed;
  double real = 0;
  std::shared_ptr<const Site> site;
  std::vector<Gradient> gradients;
  int rank = 0;
};

/// A call that leaves no node.
struct Event {
  enum class Kind { seed, draw, clearing, compiled, shared_draws, uncompiled, unwatched, overflow, unaudited };
  Kind kind;
  std::shared_ptr<const Site> site;
  /// Of the generator, and how many numbers were drawn.
  std::string seed;
  std::int64_t count = 0;
  /// What kept a graph from running as it was compiled.
  std::string op;
};

/// An op or a compiled graph whose real result is further from f64 than the noise that was measured for it.
struct Audit {
  std::string op;
  std::shared_ptr<const Site> site;
  double error = 0;
  double noise = 0;
  double size = 0;
};

/// Of a script that does not train: a value that has left the framework, or stands behind one.
struct Output {
  /// From the surest to the least sure to be meant as an output.
  enum class Role {
    exported,
    decider,  ///< the scores that a class or a token was picked by
    ranking,  ///< scores that were sorted or held against a threshold
    result,   ///< of a model's call
  };

  Role role;
  /// The calls of models so far, or without any the outputs.
  std::int64_t step = 0;
  std::shared_ptr<const Site> site;
  std::string_view format;
  Rows real;
  /// Nothing if it was only watched.
  std::optional<Value> value;
  /// Of a decider: what the real run picked in each row, and a hash of the generator's state if it drew for that.
  std::vector<std::int64_t> choices;
  std::int64_t luck = 0;

  bool is_float() const { return !real.rows.empty(); }
};

/// Of a script that trains: a call of a model without gradients.
struct Prediction {
  std::vector<Value> inputs;
  Value value;
  /// How many weights the model has, and a hash of the real result.
  std::int64_t weights = 0;
  std::int64_t bits = 0;
  std::shared_ptr<const Site> site;
};

/// A weight, a buffer or an optimizer's slot, as watched steps have left it.
struct Held {
  std::string name;
  std::string slot;
  Value value;
};

/// Where chance gets into a script, if the check has asked.
struct Chances {
  /// Each source, such as "numpy", with the first line that took from it; "listing" with each line that lists a folder.
  std::vector<std::pair<std::string, Source>> lines;
  /// By line, in the order of their running: hashes of the texts that it has assigned, and of its generators' states.
  using Hashes = std::vector<std::pair<Source, std::int64_t>>;
  Hashes texts;
  Hashes seeds;
};

/// A value of an earlier turn.
struct Carried {
  std::shared_ptr<const Stored> stored;
  Tensor digest;
  double uncertainty = 0;
  DataOrigin origin;
};

/// A rank, and the adapter's numbers of a node and of its output. The rank of what is joined from shards is -1.
using Reference = std::tuple<int, std::int64_t, int>;

struct Step {
  /// The ops of all ranks, joined by their collectives.
  Trace trace;
  /// As it ran, each rank's own tensors. For the shadow, those of one model, whatever ranks hold them.
  std::vector<StateTensor> state;
  /// Only for the shadow of several ranks: their own tensors, in the order of the other form's `state`.
  std::vector<StateTensor> shards;
  std::vector<Replica> replicas;
  /// The state outside layers and optimizers, each named by the line that wrote it.
  std::vector<StateTensor> kept;
  std::vector<std::shared_ptr<const Update>> updates;
  std::vector<std::shared_ptr<const Layer>> layers;
  std::vector<Event> events;
  /// The line that made each optimizer, and how many updates it has made.
  std::vector<std::pair<Source, std::int64_t>> optimizers;
  /// Scalars that the script took into Python, and what they really were.
  std::vector<std::pair<Value, double>> reads;
  /// Whether any float has gone into Python so far.
  bool exported = false;
  /// The generators that it has drawn from with a seed that the check supplied.
  std::vector<std::string> unseeded;
  /// Of real bits that are not among the `observed`: the losses', and those that a compiled update has left.
  std::uint64_t checksum = 0;
  std::string framework;
  /// The versions of the packages that it has imported.
  Settings packages;
  int threads = 0;
  /// Of a tail or of outputs: whether the script has come to its end.
  bool ended = false;

  std::vector<Loss> losses;
  std::vector<Audit> audits;
  std::vector<Prediction> predictions;
  /// If there are any, the script has not trained, and this is its only turn.
  std::vector<Output> outputs;
  /// Only in the first turn after watched ones.
  std::vector<Held> held;
  Chances chances;
  /// What later turns may use.
  std::map<Reference, Value> alive;
  /// What it has taken from earlier turns.
  std::map<Reference, Value> carried;
  /// The data that has entered in this turn.
  std::map<Reference, Value> entered;
  /// As it ran: the data that the real run had for some values.
  std::map<Value, Value> observed;
  /// Of the formats that its ops give, and no finer than f32's.
  double coarsest_ulp = ulp;
  int ranks = 1;
  /// Whether the ranks hold other weights, or other parts of them, and whether any sends to a single other.
  bool is_sharded = false;
  bool has_stages = false;
  /// If it ran on other kernels than its replays do: the relative step in which those round f32. Otherwise 0.
  double ulp_elsewhere = 0;

  /// Whether it is only what has followed the last update.
  bool is_tail() const { return updates.empty() && !predicts(); }
  bool predicts() const { return !outputs.empty(); }
  /// The data node with the real run's tensor for a value, if there is one.
  std::optional<Value> real(Value value) const;
};

/// A tensor that is equal exactly for equal texts.
Tensor digest_of(std::string_view text);
Tensor digest_of(std::int64_t identity);

}  // namespace lockstep::parity::script
