#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/variable_locks.hpp"

namespace lockstep::detail {

/// Runs each op at once. Unless `commit` is called, it undoes all writes when it ends.
class EagerExecutor final : public StackedExecutor {
 public:
  EagerExecutor() = default;
  /// For a call in which layers may still make their variables: it holds `building` from its first layer on.
  explicit EagerExecutor(std::mutex& building) : building_(building, std::defer_lock) {}
  ~EagerExecutor() override;

  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  void write_setting(const Setting& setting, std::int64_t value) override;
  void enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) override;
  void commit();

 private:
  struct Access {
    bool read = false;
    /// Null until it is written.
    std::shared_ptr<Buffer> first_value;
  };

  std::unique_lock<std::mutex> building_;
  std::unordered_map<std::shared_ptr<VariableState>, Access> accesses_;
  std::unordered_map<Setting, std::int64_t> first_settings_;
  VariableLocks locks_;
  bool committed_ = false;
};

}  // namespace lockstep::detail
