#pragma once

#include <set>
#include <variant>

#include "trace/trace.hpp"

namespace lockstep::parity {

enum class Which { left, right };

inline constexpr std::array both_sides{Which::left, Which::right};
inline Which opposite(Which side) { return side == Which::left ? Which::right : Which::left; }

/// One of something for each side.
template <class Each>
struct Both {
  Each left;
  Each right;

  Each& operator[](Which side) { return side == Which::left ? left : right; }
  const Each& operator[](Which side) const { return side == Which::left ? left : right; }
  friend auto operator<=>(const Both&, const Both&) = default;
};

// Ways to make a replay round as another correct implementation might. A kink is an op whose result or gradient jumps
// with its input, such as ReLU, abs, a comparison or a maximum.

/// In f32: moves the weights and the result of every inexact op by about an ulp, rounds the settings of updates to f32,
/// and puts `flipped_share` of the inputs that lie within rounding of a kink on its other side.
struct Shake {
  std::uint64_t seed = 0;
  double flipped_share = 0;
};
/// In f32: no product rounds its operands to bf16.
struct F32Products {};
/// In f64: rounds all data and every result to f32. That shows what the format costs, whatever the f32 kernels do.
struct Narrow {};
/// In f64: adds the inputs of the kinks to the results, whole and in `Group::other`.
struct KeepKinks {};
/// In f64: where a kink's input is within rounding of one of these, takes that, so that both replays fall on one side.
struct FollowKinks {
  Tensors inputs;
};

/// In a shadow: moves the results of each node by its uncertainty.
struct Jitter {
  std::uint64_t seed = 0;
};

struct ReplayRequest {
  /// For all floats; by default each keeps its own.
  std::optional<DType> dtype;
  /// The gradients that optimizers apply in place of their own, which are still the results.
  Values gradients;
  /// The results to compute; by default all.
  std::optional<std::set<Key>> wanted;
  std::variant<std::monostate, Shake, F32Products, Narrow, KeepKinks, FollowKinks, Jitter> disturbance;
  /// Otherwise a large result comes back as its `sketch`.
  bool whole = false;
};

class Replayer {
 public:
  virtual ~Replayer() = default;

  /// Runs a trace, which may hold nodes of both sides, and leaves the side as it was. Nodes that do not fit together
  /// are an `Error`.
  virtual Values replay(const Trace& trace, const ReplayRequest& request) const = 0;
};

inline constexpr double bf16_ulp = 0x1p-7;

struct Precision {
  DType dtype = DType::f32;
  /// The ulp of a 16-bit type that the side computed in, and of one that it kept its weights in; else 0.
  double half_ulp = 0;
  double weight_half_ulp = 0;
};

/// What a shadow's trace takes for given: its data, by their digests, and the real numbers among its attributes.
struct Givens {
  Givens() = default;
  explicit Givens(const Trace& trace) {
    for (const Node& node : trace.nodes) {
      if (node.kind == Node::Kind::data) data.insert(node.data.values<std::int64_t>()[0]);
      if (!node.op) continue;
      for (const Attribute& attribute : node.op->attributes) {
        if (const auto* real = std::get_if<double>(&attribute.value)) numbers.insert(*real);
      }
    }
  }

  std::set<std::int64_t> data;
  std::set<double> numbers;
};

/// Of a side whose results come from a shadow: a replay of its real run in f64, whose state is carried on.
struct ShadowFacts {
  /// Of the real run's results.
  std::uint64_t checksum = 0;
  /// How far floats that the host code has read may be from the shadow's, relative to their size.
  double read_error = 0;
  /// What the host code has worked out from those. It is dear to ask.
  std::function<const Givens&()> resting_on_reads;
};

/// One turn of one side's training loop.
struct Turn {
  std::int64_t step = 0;
  Named batch;
  /// The variables before it; those that it made have their first values.
  Values before;
  /// Its losses and gradients, and the variables after it.
  Values after;
  Precision precision;

  /// Both are set, or neither.
  const Replayer* replayer = nullptr;
  std::function<Trace(const Turn&)> make_trace;
  /// The other side's gradients, if its optimizers applied those.
  Values given_gradients;
  /// Its own first values, where it started from the other side's different ones.
  Values replaced;
  /// Draw counts and rates that a side must take over to follow it.
  Values counters;
  /// The same step in f64, if the side has it.
  Values exact;

  /// The folder that it was read from. Such a turn may lack whole groups.
  std::string record;
  /// Two turns with the same conditions must have the same bits, unless these are empty.
  std::string conditions;
  /// Whether rounding has parted its state from the other side's, so that the step cannot be judged.
  bool parted = false;
  /// Results that mean nothing to the other side.
  std::set<Key> incomparable;
  /// The step to report for a tensor, where that is not `step`.
  std::map<Key, std::int64_t> steps;
  std::optional<ShadowFacts> shadow;
  /// Whether it holds only what has followed the last step's update, and so belongs to that step.
  bool is_tail = false;

  /// Made on first use.
  const Trace& trace() const {
    if (made_trace == nullptr) made_trace = std::make_shared<const Trace>(make_trace(*this));
    return *made_trace;
  }
  mutable std::shared_ptr<const Trace> made_trace;
};

}  // namespace lockstep::parity
