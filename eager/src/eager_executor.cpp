#include "lockstep/detail/eager_executor.hpp"

namespace lockstep::detail {

EagerExecutor::~EagerExecutor() {
  if (committed_) return;
  for (auto& [state, access] : accesses_) {
    if (access.first_value) state->buffer = std::move(access.first_value);
  }
  for (const auto& [setting, value] : first_settings_) *setting = value;
}

Tensor EagerExecutor::read(const Variable& variable) {
  Access& access = accesses_[TensorAccess::of(variable)];
  if (!access.read && !access.first_value) {
    locks_.read(state_of(variable));
    access.read = true;
  }
  return StackedExecutor::read(variable);
}

void EagerExecutor::write(const Variable& variable, const Tensor& value) {
  Access& access = accesses_[TensorAccess::of(variable)];
  if (!access.first_value) {
    locks_.write(state_of(variable), access.read);
    access.first_value = state_of(variable).buffer;
  }
  StackedExecutor::write(variable, value);
}

void EagerExecutor::write_setting(const Setting& setting, std::int64_t value) {
  first_settings_.try_emplace(setting, *setting);
  StackedExecutor::write_setting(setting, value);
}

void EagerExecutor::enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) {
  if (building_.mutex() != nullptr && !building_) building_.lock();
  StackedExecutor::enter_layer(layer, phase, input);
}

void EagerExecutor::commit() { committed_ = true; }

}  // namespace lockstep::detail
