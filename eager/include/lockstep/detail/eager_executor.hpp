#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/variable_locks.hpp"

namespace lockstep::detail {

/// Runs each op at once. Unless `commit` is called, it undoes all writes when it ends. So a write keeps the old value
/// alive. An `Update` avoids that: it waits for `commit` and then runs in place, unless its variables are used first.
class EagerExecutor final : public StackedExecutor {
 public:
  EagerExecutor() = default;
  /// For a call in which layers may still make their variables: it holds `building` from its first layer on.
  explicit EagerExecutor(std::mutex& building) : building_(building, std::defer_lock) {}
  ~EagerExecutor() override;

  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  void update(const Update& update) override;
  void write_setting(const Setting& setting, std::int64_t value) override;
  void enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) override;
  void commit();

 private:
  struct Deferred {
    Update update;
    Site site;
  };

  struct Access {
    bool read = false;
    bool locked_for_writing = false;
    /// Null until it is written.
    std::shared_ptr<Buffer> first_value;
    std::optional<std::list<Deferred>::iterator> deferred;
  };

  /// The variable's entry, once it has its current value.
  Access& up_to_date(const Variable& variable);
  Access& for_writing(const Variable& variable);

  std::unique_lock<std::mutex> building_;
  std::unordered_map<std::shared_ptr<VariableState>, Access> accesses_;
  std::unordered_map<Setting, std::int64_t> first_settings_;
  std::list<Deferred> deferred_;
  VariableLocks locks_;
  bool committed_ = false;
};

}  // namespace lockstep::detail
