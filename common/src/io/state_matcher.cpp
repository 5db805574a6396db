#include "io/state_matcher.hpp"

#include "io/formats/bytes.hpp"

namespace lockstep::io {

StateMatcher::StateMatcher(const Variables& wanted) {
  for (const Variable& variable : wanted) unmatched_[variable.name()] = variable.type();
}

void StateMatcher::offer(const std::string& name, const Tensor& value, const std::string& origin) {
  const auto variable = unmatched_.find(name);
  if (variable == unmatched_.end()) return add_extra(origin);
  const Type& type = variable->second;
  const bool convertible = value.dtype() == type.dtype || (is_floating(value.dtype()) && is_floating(type.dtype));
  if (!convertible || value.shape() != type.shape) {
    return add_misshapen(name, text(printable(origin), " is ", value.type(), " where the model has ", type));
  }
  values_.set(name, value);
  unmatched_.erase(variable);
}

void StateMatcher::add_extra(const std::string& origin) { extra_.push_back(printable(origin)); }

void StateMatcher::add_misshapen(const std::string& name, const std::string& complaint) {
  misshapen_.push_back(complaint);
  unmatched_.erase(name);
}

Named StateMatcher::values() const {
  std::vector<std::string> missing;
  missing.reserve(unmatched_.size());
  for (const auto& [name, type] : unmatched_) missing.push_back(printable(name));
  std::vector<std::string> faults;
  if (!missing.empty()) faults.push_back("missing from the file: " + detail::join(missing));
  if (!misshapen_.empty()) faults.push_back("misshapen: " + detail::join(misshapen_));
  if (!extra_.empty()) faults.push_back("extra in the file: " + detail::join(extra_));
  if (faults.empty()) return values_;
  if (missing.empty() && misshapen_.empty()) {
    faults.emplace_back("variables are made on first use, so call Step::build on every step before loading");
  }
  refuse("does not fit the model; ", detail::join(faults, "; "));
}

Variables weights_among(Variables variables) {
  std::erase_if(variables, [](const Variable& variable) {
    return variable.role() != Role::parameter && variable.role() != Role::statistic;
  });
  return variables;
}

}  // namespace lockstep::io
