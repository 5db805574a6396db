#include "lockstep/model.hpp"

#include <unordered_map>

#include "lockstep/detail/files.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "model/module_state.hpp"

namespace lockstep {

Tensor detail::fitted(const Tensor& value, std::string_view name, const Type& type) {
  const bool convertible = value.dtype() == type.dtype || (is_floating(value.dtype()) && is_floating(type.dtype));
  if (!convertible || value.shape() != type.shape) {
    throw Error(text(name, " is ", type, " in the model, but the value given for it is ", value.type()));
  }
  return cast(value, type.dtype);
}

Model::Model(const ModelOptions& options) : Module(Root{}), options_(options) {
  if (!is_floating(options.dtype)) throw Error(detail::text("a model's dtype must be f32 or f64, not ", options.dtype));
  state_->model = this;
}

Named Model::state() const {
  Named values;
  for (const Variable& variable : variables()) values.set(variable.name(), variable.value());
  return values;
}

void Model::set_state(const Named& values) {
  std::unordered_map<std::string_view, Variable> existing;
  for (const Variable& variable : variables()) existing.emplace(variable.name(), variable);

  Tensors converted;
  for (const auto& [name, value] : values) {
    detail::require_usable(value, "set_state");
    if (detail::printable(name, SIZE_MAX) != name) {
      throw Error(detail::text("no variable can be named \"", detail::printable(name), '"'));
    }
    const auto found = existing.find(name);
    converted.push_back(found == existing.end() ? value : detail::fitted(value, name, found->second.type()));
  }
  auto next = converted.begin();
  for (const auto& [name, value] : values) {
    if (const auto found = existing.find(name); found != existing.end()) {
      found->second.assign(*next++);
    } else {
      waiting_[name] = *next++;
    }
  }
}

Named Model::waiting_state() const {
  Named values;
  for (const auto& [name, value] : waiting_) values.set(name, value);
  return values;
}

}  // namespace lockstep
