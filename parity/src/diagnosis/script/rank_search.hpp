#pragma once

#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// The one change to a side's ranks that gives it the other side's results of that group. Without a group, it is to
/// bring the side's own replicas together.
std::optional<Finding> search_ranks(const Scripts& scripts, Which side, std::optional<Group> group);

}  // namespace lockstep::parity::script
