#include "lockstep/detail/tensor_tree.hpp"

#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

void visit_named(Named& named, TreeVisitor& visitor) {
  std::size_t size = named.size();
  visit_tree(size, visitor);
  Named visited;
  for (auto [name, tensor] : named) {
    visitor.structure(name);
    visitor.tensor(tensor, name);
    visited.set(std::move(name), std::move(tensor));
  }
  named = std::move(visited);
}

void visit_gradient(Gradient& gradient, TreeVisitor& visitor) {
  // A trace that uses the variable keeps it alive, so no other has this address.
  auto address = reinterpret_cast<std::uintptr_t>(&state_of(gradient.parameter));
  visit_tree(address, visitor);
  visitor.structure(gradient.parameter.name());
  visitor.tensor(gradient.value, gradient.parameter.path());
}

void Flattener::tensor(Tensor& value, std::string_view name) {
  tensors.push_back(value);
  names.emplace_back(name);
}

void Flattener::structure(std::string_view bytes) {
  signature += std::to_string(bytes.size());
  signature += ':';
  signature += bytes;
}

void Replacer::tensor(Tensor& value, std::string_view /*name*/) {
  value = tensors_.empty() ? Tensor() : tensors_[next_++];
}

}  // namespace lockstep::detail
