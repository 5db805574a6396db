#pragma once

#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/detail/executor.hpp"

namespace lockstep::detail {

/// Remembers what is overwritten while it lives. It restores that by ordinary writes, which every executor below
/// takes like any others.
class Savepoint final : public StackedExecutor {
 public:
  void write(const Variable& variable, const Tensor& value) override;
  void write_setting(const Setting& setting, std::int64_t value) override;
  void roll_back();
  /// Restores the variables where the boolean scalar is false. Settings cannot follow a tensor.
  void roll_back_unless(const Tensor& condition);
  bool changed_a_setting();

 private:
  std::unordered_set<const VariableState*> written_;
  /// In the order of their first writes, since an order of addresses would differ from trace to trace.
  std::vector<std::pair<Variable, Tensor>> first_values_;
  std::unordered_map<Setting, std::int64_t> first_settings_;
};

}  // namespace lockstep::detail
