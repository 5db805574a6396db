#pragma once

#include <memory>
#include <vector>

#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

/// The variables that one call uses, until it ends. Many calls may read a variable at once, or one may write it. Any
/// other overlap is an `Error`; nothing waits. Only a thread's outermost `VariableLocks` takes any.
class VariableLocks {
 public:
  VariableLocks();
  VariableLocks(const VariableLocks&) = delete;
  VariableLocks& operator=(const VariableLocks&) = delete;
  ~VariableLocks();

  /// Each at most once for a variable, which must outlive the locks. `was_read` says that `read` came first.
  void read(VariableState& variable);
  void write(VariableState& variable, bool was_read = false);

 private:
  bool outermost_;
  std::vector<VariableState*> held_;
};

}  // namespace lockstep::detail
