#include "sides/program/variable_table.hpp"

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/ops/arithmetic.hpp"

namespace lockstep::parity {

void VariableTable::assign_if_it_fits(Entry& entry, const Tensor& value) {
  if (value.shape() != entry.variable.shape()) return;
  if (std::exchange(entry.fresh, false)) {
    // Two ways to write one initializer may round differently.
    const Tensor own = entry.variable.value();
    if (!same_values(own, value) && !(distance(own, value).rms <= 4 * ulp * root_mean_square(own)))
      replaced_.emplace(entry.info->key, own);
  }
  entry.variable.assign(cast(value, entry.variable.dtype()));
}

const std::shared_ptr<const VariableInfo>& VariableTable::meet(const Variable& variable) {
  const detail::VariableState& state = detail::state_of(variable);
  std::shared_ptr<const VariableInfo>& known = by_address_[&state];
  if (known != nullptr) return known;

  VariableInfo info{renamed(key_of(state.name), renames_)};
  while (by_key_.contains(info.key)) ++info.key.occurrence;
  const bool in_a_layer = state.owner != nullptr && !state.owner->path().empty();
  info.layer = detail::intern(renamed(in_a_layer ? state.owner->path() : state.path, renames_));
  if (in_a_layer) info.definition = source_of(state.owner->line());
  info.is_rate = state.role == Role::control && state.name.ends_with("/learning_rate");
  known = std::make_shared<const VariableInfo>(std::move(info));
  Entry& entry = by_key_.emplace(known->key, Entry{variable, known}).first->second;

  const detail::OutsideStep outside;
  if (const auto given = waiting_.extract(known->key)) assign_if_it_fits(entry, given.mapped());
  newcomers_.emplace(known->key, variable.value());
  return known;
}

void VariableTable::meet_all(const Model& model) {
  for (const Variable& variable : model.variables()) meet(variable);
}

void VariableTable::adopt(const Values& state) {
  for (const auto& [key, value] : state) {
    if (const auto known = by_key_.find(key); known != by_key_.end()) {
      assign_if_it_fits(known->second, value);
    } else {
      waiting_.insert_or_assign(key, value);
    }
  }
}

Values VariableTable::snapshot(bool lean) {
  Values values;
  for (auto& [key, entry] : by_key_) {
    entry.fresh = false;
    if (!lean || !is_shared_state(key)) values.emplace_hint(values.end(), key, entry.variable.value());
  }
  return values;
}

void VariableTable::forget_abandoned() {
  std::erase_if(by_key_, [&](const auto& entry) {
    const auto& state = detail::TensorAccess::of(entry.second.variable);
    return state.use_count() == 1 && by_address_.erase(state.get()) > 0;
  });
}

}  // namespace lockstep::parity
