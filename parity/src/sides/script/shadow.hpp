#pragma once

#include "lockstep/error.hpp"
#include "sides/script/step.hpp"
#include "trace/summary.hpp"

namespace lockstep::parity::script {

/// What rounding has done to a tensor.
struct Damage {
  /// Root mean squares of the difference and of the exact values.
  double error = 0;
  double size = 0;
  /// The shares of its elements that have become zero, and infinite.
  double flushed = 0;
  double overflowed = 0;
  /// If all are whole numbers: the smallest that has changed.
  double least_merged = 0;

  /// At most 1.
  double relative() const { return error < size ? error / size : error > 0 ? 1 : 0; }
};

/// A real change to some tensors, beside the exact one.
struct Movement {
  /// Sums over the elements: of real times exact, and of the squares of the exact, the real and the starting values.
  double along = 0;
  double meant = 0;
  double made = 0;
  double start = 0;
  /// How many elements should have moved, and how many of those have not.
  double moving = 0;
  double stuck = 0;

  Movement& operator+=(const Movement& other);
};

/// Takes a tensor's value before, its real value after, and its exact value after. The reply has their `Movement`.
inline constexpr std::string_view movement_op = "@progress";

/// The path of a result that stands for all the tensors which the sides group or lay out differently.
inline constexpr std::string_view regrouped_path = "(regrouped)";

/// What is compared of a result with these inputs.
Tensor result_of(const Key& key, const std::vector<Sketch>& inputs);

/// Replays traces in a script's own process and with its own framework.
class Shadow final : public Replayer {
 public:
  /// The channel must outlive it.
  Shadow(Channel& channel, std::string name) : channel_(channel), name_(std::move(name)) {}

  /// Beside the replay in f64, a second in which some nodes run in their real formats. Both lists are by node.
  struct Twin {
    std::vector<bool> narrow;
    /// These may decide otherwise than in f64. Elsewhere no ReLU or comparison flips.
    std::vector<bool> free;
  };
  struct Request {
    std::vector<Value> sketched;
    std::vector<Value> saved;
    std::vector<Value> rows;
    /// Nodes of `movement_op`, in order.
    std::vector<Value> movements;
    /// With a format: what storing the exact value in it would do. Without: how far the twin is.
    std::vector<std::pair<Value, std::string_view>> damaged;
    bool summaries = false;
    std::optional<Jitter> jitter;
    /// Otherwise each node runs in its real formats.
    bool in_f64 = true;
    /// Has an op with several inputs refuse other shapes than it was given. Fused kernels trust their callers.
    bool keeps_shapes = false;
    std::optional<Twin> twin;
    /// Data that ops take in place of a value. What is asked of the value itself is still of that.
    std::map<Value, Value> given;
  };
  struct Reply {
    std::vector<Sketch> sketches;
    std::vector<Rows> rows;
    std::vector<std::shared_ptr<const Stored>> saved;
    std::vector<Movement> movements;
    std::vector<Damage> damage;
    /// By node.
    std::vector<Summary> summaries;
    decltype(Summarised::inner) inner;
    /// The nodes that have no f64 form.
    std::vector<int> rounded;
  };

  /// Runs what the request needs of the trace. A node that fails is an `Error`.
  Reply run(const Trace& trace, const Request& request) const;

  Values replay(const Trace& trace, const ReplayRequest& request) const override;
  Summarised summarise(const Trace& trace) const;

 private:
  Summarised results(const Trace& trace, Request request) const;

  Channel& channel_;
  std::string name_;
  /// Once the adapter has failed, every replay says why.
  mutable std::optional<Error> failure_;
};

}  // namespace lockstep::parity::script
