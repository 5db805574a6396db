#pragma once

#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"

namespace lockstep::detail {

/// Remembers what is overwritten while it lives. It restores that by ordinary writes, which every executor below
/// takes like any others.
class Savepoint final : public StackedExecutor {
 public:
  /// Host code that has read a setting before changing it would do something else when run again.
  enum class Among { all, those_read };

  void write(const Variable& variable, const Tensor& value) override;
  std::int64_t read_setting(const Setting& setting) override;
  void write_setting(const Setting& setting, std::int64_t value) override;
  void roll_back();
  bool changed_a_setting(Among among);

 private:
  const OpenRound* round_ = context().round;
  std::unordered_set<const VariableState*> written_;
  /// In the order of their first writes, since an order of addresses would differ from trace to trace.
  std::vector<std::pair<Variable, Tensor>> first_values_;
  std::unordered_map<Setting, std::int64_t> first_settings_;
  /// Those that were read before their first write.
  std::unordered_set<Setting> read_settings_;
};

}  // namespace lockstep::detail
