#include "lockstep/module.hpp"

#include <algorithm>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/model.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "model/module_state.hpp"

namespace lockstep {

using detail::current_executor;
using detail::fail;
using detail::text;

namespace {

thread_local const detail::Placement* pending_placement = nullptr;

std::string path_below(const Module& parent, std::string_view name) {
  return text(parent.path(), parent.path().empty() ? "" : "/", name);
}

/// Checkpoints hold names as JSON, and ranks exchange them as lines.
void require_savable(std::string_view op, std::string_view name, const detail::Site& site) {
  if (detail::printable(name, SIZE_MAX) == name) return;
  fail(op, text("a name must be UTF-8 without control characters, but it is \"", detail::printable(name), '"'), site);
}

template <class Visit>
void walk(const Module& module, const Visit& visit) {
  visit(module);
  for (const Module* child : module.children()) walk(*child, visit);
}

Tensor initial_value(const std::string& path, const Type& type, const Initializer& initializer, std::uint64_t seed) {
  if (!initializer) fail("variable", text(path, " has no initializer"));
  const DefaultDType narrow(DType::f32);
  Sampler sampler(detail::stream_key(seed, path));
  const Tensor value = initializer(type.shape, sampler);
  if (value.shape() != type.shape) {
    fail("variable", text("the initializer of ", path, " gave the shape ", value.shape(), ", not ", type.shape));
  }
  return cast(value, type.dtype);
}

}  // namespace

detail::Placement::Placement(Module& owner, LocatedName given) : parent(owner), name(std::move(given)) {
  const Site site{parent.path(), name.line};
  if (name.text.empty() || name.text.find('/') != std::string::npos) {
    fail("add", text("a name must not be empty or hold \"/\", but it is \"", name.text, '"'), site);
  }
  require_savable("add", name.text, site);
  NameIndex& index = *parent.state_->index;
  const std::scoped_lock lock(index.mutex);
  if (const auto sibling = index.modules.find(path_below(parent, name.text)); sibling != index.modules.end()) {
    fail("add", text("the name \"", name.text, "\" was already given at ", sibling->second->line()), site);
  }
  pending_placement = this;
}

detail::Placement::~Placement() { pending_placement = nullptr; }

Module::Module() {
  const detail::Placement* placement = std::exchange(pending_placement, nullptr);
  if (placement == nullptr) throw Error("a layer is made by its parent, as in model.add<Dense>(\"name\", {...})");
  Module& parent = placement->parent;
  state_ = std::make_unique<detail::ModuleState>(
      detail::ModuleState{detail::intern(path_below(parent, placement->name.text)), placement->name.line, &parent,
                          parent.state_->model, parent.state_->index});
  *state_->frozen = parent.frozen() ? 1 : 0;
  state_->frozen_at = parent.frozen_at();
  const std::scoped_lock lock(state_->index->mutex);
  state_->index->modules.emplace(path(), this);
}

Module::Module(Root /*root*/)
    : state_(std::make_unique<detail::ModuleState>(detail::ModuleState{detail::intern("")})) {}

Module::~Module() {
  detail::NameIndex& index = *state_->index;
  const std::scoped_lock lock(index.mutex);
  index.modules.erase(state_->path);
  for (const Variable& variable : state_->variables) {
    detail::VariableState& state = *detail::TensorAccess::of(variable);
    state.owner = nullptr;
    index.variables.erase(state.name);
  }
}

Module& Module::adopt(std::unique_ptr<Module> child) { return *state_->children.emplace_back(std::move(child)); }

const std::string& Module::path() const { return state_->path; }
Line Module::line() const { return state_->line; }
Model& Module::model() const { return *state_->model; }
DType Module::dtype() const { return model().options_.dtype; }
Module* Module::parent() const { return state_->parent; }

std::vector<Module*> Module::children() const {
  std::vector<Module*> modules;
  modules.reserve(state_->children.size());
  for (const auto& child : state_->children) modules.push_back(child.get());
  return modules;
}

void Module::freeze(Line line) {
  walk(*this, [&](const Module& module) { module.state_->frozen_at = line; });
  set_frozen(true);
}

Line Module::frozen_at() const { return state_->frozen_at; }
void Module::thaw() { set_frozen(false); }
bool Module::frozen() const { return current_executor().read_setting(state_->frozen) != 0; }

void Module::set_frozen(bool frozen) {
  walk(*this, [&](const Module& module) { current_executor().write_setting(module.state_->frozen, frozen ? 1 : 0); });
}

Variables Module::variables() const {
  const std::scoped_lock lock(state_->index->mutex);
  current_executor().read_setting(state_->variable_count);
  Variables found;
  walk(*this, [&](const Module& module) { std::ranges::copy(module.state_->variables, std::back_inserter(found)); });
  return found;
}

Variables Module::parameters() const {
  const std::scoped_lock lock(state_->index->mutex);
  current_executor().read_setting(state_->parameter_count);
  Variables found;
  walk(*this, [&](const Module& module) {
    std::ranges::copy_if(module.state_->variables, std::back_inserter(found),
                         [](const Variable& variable) { return variable.role() == Role::parameter; });
  });
  return found;
}

Variables Module::trainable_parameters() const {
  Variables found = parameters();
  std::erase_if(found, [](const Variable& parameter) { return detail::state_of(parameter).owner->frozen(); });
  return found;
}

Variable Module::variable(Role role, std::string_view name, const Type& type, const Initializer& initializer,
                          Line line) {
  const detail::CalledFrom caller(line);
  detail::NameIndex& index = *state_->index;
  const std::scoped_lock lock(index.mutex);
  if (const auto known = state_->positions.find(name); known != state_->positions.end()) {
    const Variable& existing = state_->variables[known->second];
    if (existing.role() != role) fail("variable", text(existing.name(), " cannot also be in the group ", role));
    if (existing.type() != type) {
      fail("variable", text(existing.path(), " was made as ", existing.type(), ", but this call needs ", type));
    }
    return existing;
  }

  const detail::OutsideStep outside;
  const std::string path = path_below(*this, name);
  const std::string full_name = text(role, '/', path);
  require_savable("variable", name, detail::context().site);
  if (const auto taken = index.variables.find(full_name); taken != index.variables.end()) {
    const std::string& owner = detail::state_of(taken->second).owner->path();
    fail("variable", text("the name ", full_name, " is taken by a variable of ", owner.empty() ? "the model" : owner,
                          ", and a checkpoint could hold only one of them"));
  }
  auto& waiting = model().waiting_;
  const auto given = waiting.find(full_name);
  const Tensor first = given == waiting.end() ? initial_value(path, type, initializer, model().seed())
                                              : detail::fitted(given->second, given->first, type);
  if (given != waiting.end()) waiting.erase(given);

  Variable made(first, path, role);
  detail::state_of(made).owner = this;
  state_->variables.push_back(made);
  state_->positions.emplace(std::string_view(made.path()).substr(path.size() - name.size()),
                            state_->variables.size() - 1);
  index.variables.emplace(made.name(), made);
  for (const Module* module = this; module != nullptr; module = module->parent()) {
    ++*module->state_->variable_count;
    if (role == Role::parameter) ++*module->state_->parameter_count;
  }
  return made;
}

Variable Module::parameter(std::string_view name, const Shape& shape, const Initializer& initializer, Line line) {
  return variable(Role::parameter, name, {dtype(), shape}, initializer, line);
}

Variable Module::statistic(std::string_view name, const Shape& shape, const Initializer& initializer, Line line) {
  return variable(Role::statistic, name, {dtype(), shape}, initializer, line);
}

Variable Module::variable(std::string_view path) const {
  const std::string wanted = path_below(*this, path);
  const std::scoped_lock lock(state_->index->mutex);
  const auto& variables = state_->index->variables;
  for (const Role role : {Role::parameter, Role::statistic, Role::optimizer, Role::random, Role::control}) {
    if (const auto found = variables.find(text(role, '/', wanted)); found != variables.end()) return found->second;
  }
  throw Error(text("there is no variable ", wanted, "; a layer makes its own at its first call"));
}

}  // namespace lockstep
