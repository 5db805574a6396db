#pragma once

#include <cstdint>
#include <unordered_map>

#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "trace/graph.hpp"

namespace lockstep::detail {

using SettingValues = std::unordered_map<Setting, std::int64_t>;

/// What a trace takes from the host and gives to it, besides its graph.
struct HostEffects {
  /// The graph's inputs after the arguments.
  Tensors captured;
  SettingValues assumed;
  SettingValues written;
};

/// Appends a node for each op, and changes nothing.
class Tracer final : public StackedExecutor {
 public:
  /// A placeholder for the next argument. All come before the first op.
  Tensor add_argument(const Type& type);
  void add_result(const Tensor& result);

  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  std::int64_t read_setting(const Setting& setting) override;
  void write_setting(const Setting& setting, std::int64_t value) override;

  Graph graph;
  HostEffects host;
  /// All the tensors that it has handed out.
  std::vector<std::weak_ptr<const TensorData>> placeholders;

 private:
  Tensor placeholder(const Use& use);
  Use use_of(const Tensor& tensor);
  VariableFlow& flow_of(const Variable& variable);

  std::unordered_map<const Buffer*, ValueId> captured_;
  std::unordered_map<const VariableState*, std::size_t> flows_;
};

}  // namespace lockstep::detail
