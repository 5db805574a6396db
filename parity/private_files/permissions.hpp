#pragma once

#include "resolve.hpp"

// The side's own files all belong to its user, so what the originals would forbid is asked here.
namespace lockstep::private_files {

/// `faccessat`, by default for the effective user.
Result check_access(const Place& place, int wanted, int flags = AT_EACCESS);

bool may_act_as_owner(const struct stat& status);
/// Whether the user may change its mode, owner and times.
Result check_ownership(const Place& place);

/// Whether the user may make, replace or remove this entry of its folder.
Result check_entry(const Place& place);

}  // namespace lockstep::private_files
