#pragma once

#include "trace/body.hpp"

namespace lockstep::detail {

/// Plans the body of a loop's node, and runs that plan for each round. The values that it saves for later loops are
/// kept until `release_kernel` gets its record. If the loop around it saves that record, they go with that loop's.
Kernel loop_kernel(const Body& body, bool record_is_saved);
Kernel release_kernel();

/// When it ends, so do all values that loops on this thread have saved and not released.
struct SavedValuesScope {
  SavedValuesScope() = default;
  SavedValuesScope(const SavedValuesScope&) = delete;
  SavedValuesScope& operator=(const SavedValuesScope&) = delete;
  ~SavedValuesScope();
};

}  // namespace lockstep::detail
