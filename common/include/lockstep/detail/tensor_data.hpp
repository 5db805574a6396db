#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "lockstep/tensor.hpp"
#include "lockstep/variable.hpp"

namespace lockstep {
class Module;
}

namespace lockstep::detail {

class Buffer;
/// Defined by the tape.
struct History;

struct VariableState {
  Type type;
  /// Shared with the tensors read from it, so only its sole owner may write in place.
  std::shared_ptr<Buffer> buffer;
  Role role;
  std::string path;
  std::string name;
  /// Null if it belongs to no model, or has outlived it.
  Module* owner = nullptr;
  /// For `Role::optimizer`: the optimizer, accumulator or average that it belongs to.
  const Module* slot_user = nullptr;
  /// If there is one, a `Setting` that every `assign` of a known value keeps equal to this scalar.
  std::shared_ptr<std::atomic<std::int64_t>> host_copy;
  /// How many calls are reading it, or -1 while one writes it. Only for `VariableLocks`.
  int users = 0;
};

/// Executors fill it in before the host code sees the tensor; after that it is constant.
struct TensorData {
  Type type;
  /// Null in a trace, and where the tape keeps a tensor without its values.
  std::shared_ptr<Buffer> buffer;
  /// The tracer's number for the value, or -1.
  std::int32_t symbol = -1;
  /// Unique in the process, and larger than that of every tensor it was computed from.
  std::uint64_t identity = 0;
  /// The `Context::step` that may use it, or 0 for any.
  std::uint64_t step = 0;
  /// The `OpenRound::number` that may use it, or 0 for any.
  std::uint64_t round = 0;
  /// The variable that it was read from, if any. Only compared, never followed.
  const VariableState* variable = nullptr;
  std::shared_ptr<History> history;
};

struct TensorAccess {
  static const std::shared_ptr<TensorData>& of(const Tensor& tensor) { return tensor.data_; }
  static std::shared_ptr<TensorData>& of(Tensor& tensor) { return tensor.data_; }
  static const std::shared_ptr<VariableState>& of(const Variable& variable) { return variable.state_; }
  static std::shared_ptr<VariableState>& of(Variable& variable) { return variable.state_; }
};

/// These two are errors on a handle that is not defined.
TensorData& data_of(const Tensor& tensor);
VariableState& state_of(const Variable& variable);

inline std::uint64_t identity(const Tensor& tensor) { return data_of(tensor).identity; }

/// A tensor with a new identity and no history.
Tensor make_tensor(const Type& type, std::shared_ptr<Buffer> buffer, std::uint64_t step);
/// A tensor of no step, whose bytes `fill` writes in place. Safe on any thread.
Tensor fill_tensor(const Type& type, const std::function<void(std::span<std::byte>)>& fill);
/// Fails as `op` unless the tensor is defined and may be used now.
void require_usable(const Tensor& tensor, std::string_view op);

}  // namespace lockstep::detail
