#include "io/slot_state.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"
#include "training/slots.hpp"

namespace lockstep::io {
namespace {

/// The parts of opt/PARAMETER/SLOT.
struct SlotName {
  std::string_view parameter;
  std::string_view slot;
};

std::optional<SlotName> parse_slot_name(std::string_view name) {
  if (detail::take_until(name, '/') != to_string(Role::optimizer)) return std::nullopt;
  const std::size_t slash = name.rfind('/');
  if (slash == std::string_view::npos) return std::nullopt;
  return SlotName{name.substr(0, slash), name.substr(slash + 1)};
}

}  // namespace

Named with_accumulator_flags(Named saved) {
  constexpr std::string_view total = "accumulated";
  for (const auto& [full_name, value] : Named(saved)) {
    const std::optional<SlotName> name = parse_slot_name(full_name);
    if (!name || !name->slot.starts_with(total)) continue;
    const std::string_view number = name->slot.substr(total.size());
    const std::string flag = detail::text(Role::optimizer, '/', name->parameter, "/reached", number);
    if (number.find_first_not_of("0123456789") != std::string_view::npos || saved.contains(flag)) continue;
    saved.set(flag, sum(cast(not_equal(value, 0), DType::i64)) > 0);
  }
  return saved;
}

SlotState reconcile_slots(const Named& saved, const Model& model) {
  const std::vector<const detail::Slots*> makers = detail::all_slots(model);
  std::unordered_map<std::string_view, Variable> parameters;
  std::unordered_map<std::string_view, Variable> made;
  const Variables variables = model.variables();
  for (const Variable& variable : variables) {
    if (variable.role() == Role::parameter) parameters.emplace(variable.path(), variable);
    if (variable.role() == Role::optimizer) made.emplace(variable.name(), variable);
  }

  SlotState state;
  std::set<std::string_view> saved_slots;
  /// Each maker with the parameters for which the file has any of its slots.
  std::set<std::pair<const Module*, std::string_view>> begun;
  for (const auto& [full_name, value] : saved) {
    const std::optional<SlotName> name = parse_slot_name(full_name);
    if (!name) continue;
    saved_slots.insert(name->slot);
    const auto parameter = parameters.find(name->parameter);
    const auto may_make = [&](const detail::Slots* maker) { return maker->may_make(parameter->second, name->slot); };
    if (const auto slot = made.find(full_name); slot != made.end()) {
      begun.emplace(detail::state_of(slot->second).slot_user, name->parameter);
    } else if (parameter != parameters.end() && std::ranges::any_of(makers, may_make)) {
      state.early.set(full_name, value);
    }
  }
  for (const Variable& variable : variables) {
    const std::optional<SlotName> name = parse_slot_name(variable.name());
    const Module* maker = detail::state_of(variable).slot_user;
    if (!name || maker == nullptr || saved.contains(variable.name())) continue;
    if (saved_slots.contains(name->slot) && !begun.contains({maker, name->parameter})) {
      state.added.set(variable.name(), zeros(variable.shape(), variable.dtype()));
    }
  }
  return state;
}

}  // namespace lockstep::io
