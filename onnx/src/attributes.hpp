#pragma once

#include <optional>

#include "lockstep/detail/op.hpp"

namespace lockstep::detail {

using Integers = std::vector<std::int64_t>;

/// `otherwise` is for an attribute that the op lists only where it matters.
template <class Value>
Value attribute_of(const Op& op, std::string_view name, std::optional<Value> otherwise = std::nullopt) {
  for (const Attribute& attribute : op.attributes()) {
    if (attribute.name == name) return std::get<Value>(attribute.value);
  }
  return otherwise.value();
}

}  // namespace lockstep::detail
