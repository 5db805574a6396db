#pragma once

#include <functional>
#include <vector>

#include "lockstep/parity/report.hpp"
#include "trace/turn.hpp"

namespace lockstep::parity {

/// Why a tensor diverged.
struct Remark {
  enum class Kind {
    distance,
    only_left,
    only_right,
    shapes,
    not_finite,
    first_values,         ///< it was not the same before the first step
    replaced,             ///< a following run had its own, `number` of its size apart
    factor,               ///< the right's is `number` times the left's
    not_the_slope,        ///< finite differences of the loss do not give it
    spoiled_by_rounding,  ///< it agrees in f64, and a side's real format damages it
    other_bits,           ///< two runs of one script agree in f64 only
    replica_drift,        ///< rank `number` does not hold what rank 0 does
    other_rank,           ///< the sides differ on rank `number`
  };

  Kind kind = Kind::distance;
  double number = 0;
  Both<Shape> shapes;
};

/// One key of a step, on both sides.
struct Gap {
  Key key;
  Verdict verdict = Verdict::diverged;
  Remark remark;
  /// The largest difference of an element, and the root mean squares of the difference and of the values. None is
  /// worked out for equal tensors.
  double largest = 0;
  double rms = 0;
  double magnitude = 0;
  /// The difference over the most that rounding explains.
  std::optional<double> excess;
  Both<double> largest_value;
  /// Of the floats in its group, on either side.
  double largest_in_group = 0;
  /// Finite floats of one shape that are not equal: the only thing that rounding can explain.
  bool excusable = false;

  bool diverged() const { return verdict == Verdict::diverged; }
  bool on_both_sides() const {
    return remark.kind != Remark::Kind::only_left && remark.kind != Remark::Kind::only_right;
  }
};

/// One step of two sides, by key. Whatever is not equal has `diverged` until it is excused.
class Comparison {
 public:
  /// Equal infinities are no divergence in a batch, in a layer's output, or in what was the same `before` the step.
  Comparison(const Values& left, const Values& right, const Selection& selection = is_standard,
             const Values& before = {});

  /// Gives each tensor that is still apart its excess, unless it has a smaller one.
  void excuse(const std::function<double(const Gap& gap)>& excess);
  /// Makes a tensor diverge, whatever was said of it so far.
  void condemn(const Key& key, const Remark& remark, std::optional<double> excess = std::nullopt);

  /// For results that stand for others: says whether those have the same bits. If not, none is `identical`.
  void settle(bool same_bits);

  Verdict verdict() const;
  bool diverged() const { return verdict() == Verdict::diverged; }
  /// Whether a larger tolerance could still excuse something.
  bool open() const;
  /// Whether some tensor is apart by over a thousand times what is allowed.
  bool far_apart() const;
  /// In the order of their keys.
  const std::vector<Gap>& gaps() const { return gaps_; }
  /// Null if the key was not compared.
  const Gap* find(const Key& key) const;

 private:
  std::vector<Gap> gaps_;
};

/// Replays that end in the same NaN do not agree, but what parts them is not a patch. So it is left out.
Comparison compare_replays(const Values& one, const Values& other, const Selection& selection);

/// Two turns of one step, and how they are related.
struct StepPair {
  const Turn& left;
  const Turn& right;
  /// The side that ran first.
  Which leader = Which::left;
  /// Whether the other began from the leader's state, and applied its gradients.
  bool shared = false;
  bool same_bits = false;
  Selection selection = is_standard;

  const Turn& operator[](Which side) const { return side == Which::left ? left : right; }
  /// The gradients that both applied; empty if each applied its own.
  Values gradients() const { return shared ? only((*this)[leader].after, Group::grad) : Values(); }
};

/// `difference` over `allowed`, where nothing over nothing is 0.
double excess_of(double difference, double allowed);

}  // namespace lockstep::parity
