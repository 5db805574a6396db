#pragma once

#include "sides/script/step.hpp"

namespace lockstep::parity::script {

/// A turn in its two forms. Their lists of state, losses and updates are in the same order.
struct Steps {
  /// For the shadow: without the copies and casts that keep a value, and from the shadow's own state.
  Step exact;
  /// With them, from the real state, and with what was observed of the real run.
  Step as_run;
};

/// What earlier turns have left for each form.
struct Inheritance {
  std::map<Reference, Carried> exact;
  std::map<Reference, Carried> as_run;
};

/// `turns` has each rank's message. Whatever is wrong with them is an `Error`.
Steps read_turns(const std::vector<Json>& turns, const Inheritance& inheritance);

/// Of the data that an adapter describes: a number that is equal exactly for equal tensors.
std::int64_t identity_of(const Json& data);

}  // namespace lockstep::parity::script
