#pragma once

#include "diagnosis/edits/edits.hpp"
#include "diagnosis/findings.hpp"

// Joins the two kinds of proof: a rerun says which edit it is, and a replay what that edit does.
namespace lockstep::parity::script {

/// The edits that hold a line which the replay has met, or a value that it has seen differ.
Leads leads_among(const Edits& edits, const Diagnosis& diagnosis);

/// Makes one finding of each proven cause, in place of the replay's. The sides first parted at `turn`, which is the
/// report's `step`. `diagnose_alone` replays a run that has only one of the causes left.
void attribute(const Edits& edits, const Minimal& minimal, std::int64_t turn, std::int64_t step,
               const std::function<Diagnosis(const EditSet&)>& diagnose_alone, Diagnosis& diagnosis);

}  // namespace lockstep::parity::script
