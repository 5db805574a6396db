#pragma once

#include "diagnosis/suspects.hpp"

// Each function says what a change is, if it is of its kind. They fill in all of a suspect but its edits.
namespace lockstep::parity {

/// Layers that are called in different phases.
std::optional<Suspect> describe_phase(const Alignment& alignment, const Change& change);
/// Variables that are written more often, or in another order.
std::optional<Suspect> describe_writes(const Alignment& alignment, const Change& change);
/// Any other edit: of a value, a setting, an operand or the ops.
Suspect describe_edit(const Alignment& alignment, const Edit& edit);

/// The variable, if the edit is about which write of it is seen.
const VariableInfo* reordered_variable(const Alignment& alignment, const Edit& edit);

}  // namespace lockstep::parity
