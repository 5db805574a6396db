#pragma once

#include "diagnosis/by_value.hpp"
#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// Says what a difference between two scripts' traces is in their authors' terms, by the first story that fits.
Described describe(const Scripts& scripts, const Focus& focus);
std::vector<Described> describe(const Scripts& scripts, const Alignment& alignment, const Both<NodeValues>& values,
                                std::vector<Change> changes);

/// Tells a doubtful change by the stretch in which replays show the sides to part. Nothing if they show none.
std::optional<Described> describe_stretch(const Scripts& scripts, const Round& round, const Described& doubtful);

}  // namespace lockstep::parity::script
