#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/streams.hpp"
#include "lockstep/module.hpp"

namespace lockstep::detail {

/// All that one model has named.
struct NameIndex {
  /// Threads that share a step look variables up at once. Recursive, since an initializer may make variables.
  std::recursive_mutex mutex;
  /// By path.
  std::unordered_map<std::string_view, const Module*> modules;
  /// By `Variable::name`.
  std::unordered_map<std::string_view, Variable> variables;
};

struct ModuleState {
  /// Interned, since the sites of ops refer to it.
  const std::string& path;
  Line line;
  Module* parent = nullptr;
  Model* model = nullptr;
  std::shared_ptr<NameIndex> index = std::make_shared<NameIndex>();
  std::vector<std::unique_ptr<Module>> children;
  Variables variables;
  /// Positions in `variables`, by the name that was given.
  std::unordered_map<std::string_view, std::size_t> positions;
  Setting frozen = make_setting();
  Line frozen_at = line;
  /// How many there are here and below. A trace that listed them is out of date once there are more.
  Setting variable_count = make_setting();
  Setting parameter_count = make_setting();
};

/// The value for the variable `name` of `type`, with floats converted. Any other difference is an error.
Tensor fitted(const Tensor& value, std::string_view name, const Type& type);

}  // namespace lockstep::detail
