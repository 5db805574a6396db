#include "io/state_matcher.hpp"

#include <algorithm>
#include <unordered_set>

#include "io/formats/bytes.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::io {
namespace {

bool fits(const Type& given, const Type& wanted) {
  const auto agree = [](std::int64_t extent, std::int64_t own) { return extent == own || own == ExpectedWeight::any; };
  return (given.dtype == wanted.dtype || (is_floating(given.dtype) && is_floating(wanted.dtype))) &&
         std::ranges::equal(given.shape, wanted.shape, agree);
}

std::string with_open_extents(const Type& type) {
  std::vector<std::string> extents;
  for (const std::int64_t extent : type.shape) extents.push_back(extent == ExpectedWeight::any ? "any" : text(extent));
  return text(type.dtype, '[', detail::join(extents), ']');
}

void add_expected(Module& module, const std::unordered_set<std::string>& made, std::vector<Wanted>& wanted) {
  for (const auto& [name, shape, role] : module.expected_weights()) {
    Wanted weight{
        &module, role, text(module.path(), module.path().empty() ? "" : "/", name), {module.dtype(), shape}, false};
    if (!made.contains(weight.name())) wanted.push_back(std::move(weight));
  }
  for (Module* child : module.children()) add_expected(*child, made, wanted);
}

}  // namespace

std::string Wanted::name() const { return text(role, '/', path); }

std::string_view Wanted::name_in_owner() const {
  return std::string_view(path).substr(owner->path().empty() ? 0 : owner->path().size() + 1);
}

std::vector<Wanted> wanted_variables(const Variables& variables) {
  std::vector<Wanted> wanted;
  wanted.reserve(variables.size());
  for (const Variable& each : variables)
    wanted.push_back({detail::state_of(each).owner, each.role(), each.path(), each.type()});
  return wanted;
}

std::vector<Wanted> wanted_weights(Module& module) {
  std::vector<Wanted> wanted = wanted_variables(module.variables());
  std::erase_if(wanted,
                [](const Wanted& each) { return each.role != Role::parameter && each.role != Role::statistic; });
  std::unordered_set<std::string> made;
  for (const Wanted& each : wanted) made.insert(each.name());
  add_expected(module, made, wanted);
  return wanted;
}

StateMatcher::StateMatcher(std::vector<Wanted> wanted) : wanted_(std::move(wanted)) {
  for (std::size_t position = 0; position < wanted_.size(); ++position)
    matches_.emplace(wanted_[position].name(), Match{position});
}

void StateMatcher::offer(const std::string& name, const Tensor& value, const std::string& origin) {
  const auto found = matches_.find(name);
  if (found == matches_.end()) return add_extra(origin);
  Match& match = found->second;
  const Type& type = wanted_[match.position].type;
  if (!fits(value.type(), type)) {
    return add_misshapen(
        name, text(printable(origin), " is ", value.type(), " where the model has ", with_open_extents(type)));
  }
  if (match.value.defined() && !same_bits(match.value, value)) {
    return add_misshapen(
        name, text(printable(origin), " differs from ", printable(match.origin), ", so the two are not tied"));
  }
  match = {match.position, true, value, origin};
}

void StateMatcher::add_extra(const std::string& origin) { extra_.push_back(printable(origin)); }

void StateMatcher::add_misshapen(const std::string& name, const std::string& complaint) {
  misshapen_.push_back(complaint);
  if (const auto found = matches_.find(name); found != matches_.end()) found->second.settled = true;
}

void StateMatcher::check(const std::function<std::string(const Wanted&)>& describe, std::string_view for_extra) const {
  // Where the model has run and the file needs no more than that made, the layers that have not run are not in use.
  const bool has_run =
      std::ranges::any_of(wanted_, &Wanted::made) && std::ranges::none_of(matches_, [&](const auto& entry) {
        return entry.second.settled && !wanted_[entry.second.position].made;
      });
  std::vector<std::string> missing;
  for (const auto& [name, match] : matches_) {
    const Wanted& wanted = wanted_[match.position];
    if (!match.settled && (wanted.made || !has_run)) missing.push_back(printable(describe(wanted)));
  }
  std::vector<std::string> faults;
  if (!missing.empty()) faults.push_back("missing from the file: " + detail::join(missing));
  if (!misshapen_.empty()) faults.push_back("misshapen: " + detail::join(misshapen_));
  if (!extra_.empty()) faults.push_back("extra in the file: " + detail::join(extra_));
  if (faults.empty()) return;
  if (missing.empty() && misshapen_.empty()) faults.emplace_back(for_extra);
  refuse("does not fit the model; ", detail::join(faults, "; "));
}

void StateMatcher::assign(Model& model) const {
  Named values;
  for (const auto& [name, match] : matches_) {
    if (match.value.defined()) values.set(name, match.value);
  }
  model.set_state(values);
  for (const Wanted& each : wanted_) {
    const Tensor* value = values.find(each.name());
    // The value is waiting by now, and takes the initializer's place.
    if (!each.made && value != nullptr)
      each.owner->variable(each.role, each.name_in_owner(), {each.type.dtype, value->shape()}, {});
  }
}

}  // namespace lockstep::io
