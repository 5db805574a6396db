#pragma once

#include <map>

#include "compare/comparison.hpp"

namespace lockstep::parity {

/// The tolerance between two f64 shadows. f64 itself leaves next to nothing. But some values enter a shadow already
/// rounded, and where the sides have not rounded them alike, replays that move them show how far that can go.
class ShadowNoise {
 public:
  /// The turns must outlive it.
  explicit ShadowNoise(const StepPair& step) : step_(step) {}

  /// The largest root mean square of the difference that is known to be rounding so far.
  double allowed(const Gap& gap, double change) const;
  /// False if there is nothing more to try. What is `far_apart` is not worth the last rounds.
  bool measure_more(bool far_apart);

 private:
  double read_error() const;
  /// The side's trace with the givens moved that the other lacks. Those in `read` are moved as far as reads may be off.
  Trace moved(Which side, double scale, const Givens& read) const;
  /// Whether anything of the side's would be moved further if it turned out to rest on a read.
  bool may_rest_on_reads(Which side) const;
  void measure(Which side, double scale, const Givens& read);

  const StepPair& step_;
  std::map<Key, double> noise_;
  std::size_t measurements_ = 0;
  std::size_t measurements_of_reads_ = 0;
};

}  // namespace lockstep::parity
