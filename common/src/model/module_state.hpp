#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/streams.hpp"
#include "lockstep/module.hpp"

namespace lockstep::detail {

struct ModuleState {
  /// Interned, since the sites of ops refer to it.
  const std::string& path;
  Line line;
  Module* parent = nullptr;
  Model* model = nullptr;
  std::vector<std::unique_ptr<Module>> children;
  Variables variables;
  Setting frozen = std::make_shared<std::int64_t>(0);
  Line frozen_at = line;
  /// How many there are here and below. A trace that listed them is out of date once there are more.
  Setting variable_count = std::make_shared<std::int64_t>(0);
  Setting parameter_count = std::make_shared<std::int64_t>(0);
};

/// The value for the variable `name` of `type`, with floats converted. Any other difference is an error.
Tensor fitted(const Tensor& value, std::string_view name, const Type& type);

}  // namespace lockstep::detail
