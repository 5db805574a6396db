#include "lockstep/detail/savepoint.hpp"

#include <algorithm>

#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

void Savepoint::write(const Variable& variable, const Tensor& value) {
  if (!written_.contains(&state_of(variable))) {
    // The value must outlast any body that the write is in.
    const Override<const OpenRound*> outside(context().round, round_);
    first_values_.emplace_back(variable, StackedExecutor::read(variable));
    written_.insert(&state_of(variable));
  }
  StackedExecutor::write(variable, value);
}

std::int64_t Savepoint::read_setting(const Setting& setting) {
  if (!first_settings_.contains(setting)) read_settings_.insert(setting);
  return StackedExecutor::read_setting(setting);
}

void Savepoint::write_setting(const Setting& setting, std::int64_t value) {
  if (!first_settings_.contains(setting)) first_settings_.emplace(setting, StackedExecutor::read_setting(setting));
  StackedExecutor::write_setting(setting, value);
}

void Savepoint::roll_back() {
  for (const auto& [variable, value] : first_values_) StackedExecutor::write(variable, value);
  for (const auto& [setting, value] : first_settings_) StackedExecutor::write_setting(setting, value);
}

bool Savepoint::changed_a_setting(Among among) {
  return std::ranges::any_of(first_settings_, [&](const auto& entry) {
    return (among == Among::all || read_settings_.contains(entry.first)) &&
           StackedExecutor::read_setting(entry.first) != entry.second;
  });
}

}  // namespace lockstep::detail
