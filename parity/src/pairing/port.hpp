#pragma once

#include "pairing/results.hpp"

// Two frameworks draw other numbers from one seed and lay their tensors out differently, and neither can replay the
// other's ops. So the port's shadow is given the original's first weights, batches and masks.
namespace lockstep::parity::script {

class Port {
 public:
  /// The original is the side whose adapter gives its weights' axes. Nothing if both or neither do.
  static std::optional<Port> between(const Both<const Script*>& scripts);

  Which original() const { return original_; }

  /// After both have taken a turn: gives the original's tensors the port's names and layouts, and has the port's shadow
  /// take the turn again from the original's values. What has no counterpart is an `Error`.
  void share(Script& original, Script& port);

 private:
  explicit Port(Which original) : original_(original) {}

  Which original_;
  /// The port's tensors that have been given their first values.
  std::set<std::string> started_;
};

}  // namespace lockstep::parity::script
