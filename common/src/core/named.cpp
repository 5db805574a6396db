#include "lockstep/named.hpp"

#include "lockstep/detail/text.hpp"

namespace lockstep {

Named::Named(std::initializer_list<Entry> entries) {
  for (const auto& [name, tensor] : entries) {
    if (contains(name)) throw Error(detail::text("two tensors are named \"", name, '"'));
    set(name, tensor);
  }
}

void Named::set(std::string name, Tensor tensor) {
  if (const auto known = positions_.find(name); known != positions_.end()) {
    entries_[known->second].second = std::move(tensor);
    return;
  }
  entries_.emplace_back(name, std::move(tensor));
  positions_.emplace(std::move(name), entries_.size() - 1);
}

const Tensor* Named::find(std::string_view name) const {
  const auto known = positions_.find(name);
  return known == positions_.end() ? nullptr : &entries_[known->second].second;
}

const Tensor& Named::at(std::string_view name) const {
  if (const Tensor* found = find(name)) return *found;
  std::vector<std::string_view> names;
  names.reserve(size());
  for (const Entry& entry : entries_) names.emplace_back(entry.first);
  throw Error(
      detail::text("no tensor is named \"", name, "\"; there are: ", empty() ? "none" : detail::list_some(names)));
}

}  // namespace lockstep
