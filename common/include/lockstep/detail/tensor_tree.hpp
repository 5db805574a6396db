#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/buckets.hpp"
#include "lockstep/named.hpp"
#include "lockstep/ops/along_axis.hpp"
#include "lockstep/optimizer.hpp"

namespace lockstep::detail {

/// Sees the parts of a step's arguments or results, in a fixed order.
class TreeVisitor {
 public:
  /// `name` is the tensor's in a `Named`, and otherwise empty.
  virtual void tensor(Tensor& value, std::string_view name) = 0;
  /// The bytes of all that is not a tensor: lengths, names, numbers.
  virtual void structure(std::string_view bytes) = 0;

 protected:
  ~TreeVisitor() = default;
};

template <class Value>
struct IsVector : std::false_type {};
template <class Element>
struct IsVector<std::vector<Element>> : std::true_type {};

template <class Value>
struct IsOptional : std::false_type {};
template <class Element>
struct IsOptional<std::optional<Element>> : std::true_type {};

void visit_named(Named& named, TreeVisitor& visitor);
/// Its parameter is part of the structure.
void visit_gradient(Gradient& gradient, TreeVisitor& visitor);

template <class Value>
void visit_tree(Value& value, TreeVisitor& visitor) {
  if constexpr (std::is_same_v<Value, Tensor>) {
    visitor.tensor(value, {});
  } else if constexpr (std::is_same_v<Value, Named>) {
    visit_named(value, visitor);
  } else if constexpr (std::is_same_v<Value, Gradient>) {
    visit_gradient(value, visitor);
  } else if constexpr (std::is_same_v<Value, PaddedBatch> || std::is_same_v<Value, SortResult>) {
    auto& [first, second] = value;
    visitor.tensor(first, {});
    visitor.tensor(second, {});
  } else if constexpr (IsOptional<Value>::value) {
    visitor.structure(value ? "some" : "none");
    if (value) visit_tree(*value, visitor);
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
    visitor.structure({reinterpret_cast<const char*>(&value), sizeof value});
  } else if constexpr (std::is_same_v<Value, std::string>) {
    visitor.structure(value);
  } else if constexpr (std::is_same_v<Value, Shape>) {
    visitor.structure(to_string(value));
  } else if constexpr (IsVector<Value>::value) {
    std::size_t size = value.size();
    visit_tree(size, visitor);
    for (auto& element : value) visit_tree(element, visitor);
  } else {
    static_assert(
        requires { std::tuple_size<Value>::value; },
        "a step takes and returns tensors, Named, Gradients, numbers, enumerations, strings, shapes, and optionals, "
        "vectors, arrays "
        "and tuples of these");
    std::apply([&](auto&... elements) { (visit_tree(elements, visitor), ...); }, value);
  }
}

/// Collects a tree's tensors and describes the rest.
class Flattener final : public TreeVisitor {
 public:
  void tensor(Tensor& value, std::string_view name) override;
  void structure(std::string_view bytes) override;

  Tensors tensors;
  std::vector<std::string> names;
  std::string signature;
};

/// Puts other tensors, in order, in the places of a tree's own. With none given, it empties those places.
class Replacer final : public TreeVisitor {
 public:
  explicit Replacer(std::span<const Tensor> tensors) : tensors_(tensors) {}

  void tensor(Tensor& value, std::string_view name) override;
  void structure(std::string_view /*bytes*/) override {}

 private:
  std::span<const Tensor> tensors_;
  std::size_t next_ = 0;
};

template <class Value>
Flattener flat_tree(Value tree) {
  Flattener flat;
  visit_tree(tree, flat);
  return flat;
}

template <class Value>
Value with_tensors(Value tree, std::span<const Tensor> tensors) {
  Replacer replacer(tensors);
  visit_tree(tree, replacer);
  return tree;
}

}  // namespace lockstep::detail
