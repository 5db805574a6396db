#pragma once

#include "lockstep/model.hpp"

namespace lockstep::io {

/// An optimizer makes a parameter's slots at its first update. So a checkpoint and a model that fit each other still
/// differ in slots, where a parameter has been frozen or without a gradient in only one of them.
struct SlotState {
  /// Saved slots that the model has yet to make.
  Named early;
  /// Values for the model's slots that the saved run had not made.
  Named added;
};

/// Checkpoints of release 0.1.0 hold an accumulator's totals without their flags. There a total of zeros had no
/// gradient.
Named with_accumulator_flags(Named saved);

/// Slots that speak of another optimizer are in neither list, so that they are reported.
SlotState reconcile_slots(const Named& saved, const Model& model);

}  // namespace lockstep::io
