#include "lockstep/variable.hpp"

#include <array>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep {

using detail::state_of;

detail::VariableState& detail::state_of(const Variable& variable) {
  if (!variable.defined()) throw Error("the variable is not defined: layers make theirs at the first call");
  return *TensorAccess::of(variable);
}

std::string_view to_string(Role role) {
  constexpr std::array<std::string_view, 5> names{"param", "state", "opt", "random", "control"};
  return names.at(static_cast<std::size_t>(role));
}

Variable::Variable(const Tensor& initial, std::string path, Role role, Line line) {
  const detail::CalledFrom caller(line);
  detail::require_usable(initial, "variable");
  const detail::TensorData& data = detail::data_of(initial);
  if (data.step != 0) detail::fail("variable", "a variable's first value must be made outside the step");
  std::string name = detail::text(role, '/', path);
  state_ = std::make_shared<detail::VariableState>(
      detail::VariableState{data.type, data.buffer, role, std::move(path), std::move(name)});
}

const Type& Variable::type() const { return state_of(*this).type; }
Role Variable::role() const { return state_of(*this).role; }
const std::string& Variable::path() const { return state_of(*this).path; }
const std::string& Variable::name() const { return state_of(*this).name; }

Tensor Variable::value(Line line) const {
  const detail::CalledFrom caller(line);
  return detail::current_executor().read(*this);
}

Variable::operator Tensor() const { return value(detail::context().site.line); }

void Variable::assign(const Tensor& value, Line line) const {
  const detail::CalledFrom caller(line);
  detail::require_usable(value, "assign");
  if (value.type() != type()) {
    detail::fail("assign", detail::text(path(), " holds ", type(), ", but the value is ", value.type()));
  }
  detail::current_executor().write(*this, value);
  if (const detail::Setting& copy = state_of(*this).host_copy; copy && detail::data_of(value).buffer) {
    detail::current_executor().write_setting(copy, static_cast<std::int64_t>(value.item()));
  }
}

}  // namespace lockstep
