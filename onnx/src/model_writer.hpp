#pragma once

#include <set>

#include "fit.hpp"

namespace lockstep::detail {

/// Gives each name that is empty or taken another.
class NameSet {
 public:
  std::string unique(const std::string& wanted, const char* otherwise);

 private:
  std::set<std::string> taken_;
};

/// `input_names` come from `names`.
void write_graph(const FreeStep& step, const Fit& fit, const Names& input_names, NameSet& names,
                 onnx::GraphProto& graph);

}  // namespace lockstep::detail
