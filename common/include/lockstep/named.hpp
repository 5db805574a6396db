#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/tensor.hpp"

namespace lockstep {

/// Tensors by name, in the order in which they were added: a batch, a step's losses, a model's state.
class Named {
 public:
  using Entry = std::pair<std::string, Tensor>;

  Named() = default;
  Named(std::initializer_list<Entry> entries);

  /// Adds the tensor, or replaces the one of that name.
  void set(std::string name, Tensor tensor);
  /// An unknown name is an error that lists the known ones.
  const Tensor& at(std::string_view name) const;
  /// Null for an unknown name.
  const Tensor* find(std::string_view name) const;
  bool contains(std::string_view name) const { return find(name) != nullptr; }

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

}  // namespace lockstep
