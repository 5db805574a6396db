#include "training/slots.hpp"

#include <algorithm>
#include <unordered_set>

#include "layers/checks.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/model.hpp"

namespace lockstep::detail {
namespace {

std::string numbered(std::string_view name, std::int64_t earlier) {
  return earlier == 0 ? std::string(name) : text(name, earlier + 1);
}

/// What follows `owner`'s path in `path`.
std::string_view name_within(const Module& owner, std::string_view path) {
  return path.substr(owner.path().empty() ? 0 : owner.path().size() + 1);
}

bool has_child(const Module& parent, std::string_view name) {
  return std::ranges::any_of(parent.children(),
                             [&](const Module* child) { return name_within(parent, child->path()) == name; });
}

}  // namespace

Slots& Slots::add_to(const Modules& modules, std::string_view kind, Line line) {
  const OptionCheck check(kind, line);
  if (context().step != 0) check.refuse("must be made outside a step, or each run of the step would make a new one");
  if (modules.list.empty()) check.refuse("needs at least one module");
  Module& first = modules.list.front();
  for (const Module& module : modules.list) {
    if (&module.model() != &first.model()) check.refuse("its modules must belong to one model");
  }
  std::int64_t taken = 0;
  while (has_child(first, numbered(kind, taken))) ++taken;
  return first.add<Slots>({numbered(kind, taken), line}, modules, kind);
}

std::vector<const Slots*> all_slots(const Module& model) {
  std::vector<const Slots*> found;
  std::vector<const Module*> pending{&model};
  while (!pending.empty()) {
    const Module* module = pending.back();
    pending.pop_back();
    if (const auto* slots = dynamic_cast<const Slots*>(module)) found.push_back(slots);
    std::ranges::copy(module->children(), std::back_inserter(pending));
  }
  return found;
}

Slots::Slots(Modules modules, std::string_view kind)
    : modules_(std::move(modules)), kind_(kind), earlier_(all_slots(model())) {
  std::erase_if(earlier_, [&](const Slots* other) { return other->kind_ != kind_; });
  for (const Module& module : modules_.list) roots_.insert(&module);
}

bool Slots::covers(const Module* module) const {
  for (; module != nullptr; module = module->parent()) {
    if (roots_.contains(module)) return true;
  }
  return false;
}

Variables Slots::collect(Variables (Module::*list)() const) const {
  Variables found;
  std::unordered_set<const VariableState*> seen;
  for (const Module& module : modules_.list) {
    for (Variable& parameter : (module.*list)()) {
      if (seen.insert(&state_of(parameter)).second) found.push_back(std::move(parameter));
    }
  }
  return found;
}

Variables Slots::covered_parameters() const { return collect(&Module::parameters); }
Variables Slots::covered_trainable_parameters() const { return collect(&Module::trainable_parameters); }

void Slots::check(const Gradients& gradients, std::string_view op) const {
  std::unordered_set<const VariableState*> seen;
  for (const auto& [parameter, value] : gradients) {
    if (parameter.role() != Role::parameter || !covers(state_of(parameter).owner)) {
      fail(op, text(parameter.name(), " is not a parameter of the modules that it was made for"));
    }
    if (!seen.insert(&state_of(parameter)).second) fail(op, text(parameter.name(), " has two gradients"));
    if (value.defined() && value.type() != parameter.type()) {
      fail(op, text(parameter.name(), " is ", parameter.type(), ", but its gradient is ", value.type()));
    }
  }
}

std::string Slots::numbered_for(const Module& owner, std::string_view name) const {
  return numbered(name, std::ranges::count_if(earlier_, [&](const Slots* other) { return other->covers(&owner); }));
}

Variable Slots::slot(const Variable& parameter, std::string_view name, const Type& type) {
  Module& owner = *state_of(parameter).owner;
  const auto first_value = [&](const Shape& shape, Sampler& /*sampler*/) { return zeros(shape, type.dtype); };
  Variable found = owner.variable(
      Role::optimizer, text(name_within(owner, parameter.path()), '/', numbered_for(owner, name)), type, first_value);
  const Module*& user = state_of(found).slot_user;
  if (user != nullptr && user != this) {
    fail(kind_, text(found.name(), " is in use by ", user->path(), "; give the slot another name"));
  }
  if (user == nullptr) {
    user = this;
    names_.emplace(name);
  }
  return found;
}

bool Slots::may_make(const Variable& parameter, std::string_view name) const {
  const Module* owner = state_of(parameter).owner;
  if (!covers(owner)) return false;
  if (names_.empty() && !has_updated_) return was_idle_ || owner->frozen();
  return std::ranges::any_of(names_, [&](const std::string& own) { return numbered_for(*owner, own) == name; });
}

bool is_frozen(const Variable& parameter) { return state_of(parameter).owner->frozen(); }

}  // namespace lockstep::detail
