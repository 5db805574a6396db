#pragma once

#include <optional>
#include <vector>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/detail/recomputation.hpp"
#include "lockstep/detail/tensor_data.hpp"

namespace lockstep::detail {

struct LoopHistory;

/// One recorded op, shared by its differentiable outputs. It holds values only where the gradient rule reads them.
struct History {
  History(Op given, Site where) : op(std::move(given)), site(where) {}
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  /// Frees a long chain in a loop, not by recursion.
  ~History();

  bool differentiable(std::size_t output) const {
    return output < differentiable_outputs && is_floating(outputs[output].type.dtype);
  }

  bool is_junction() const { return port.has_value(); }

  Op op;
  Site site;
  /// How many ops its tape had recorded before it.
  std::size_t position = SIZE_MAX;
  std::size_t differentiable_outputs = 0;
  std::vector<TensorData> inputs;
  /// Without their `history`, which is this very object.
  std::vector<TensorData> outputs;
  /// Where the values are to be had that were dropped, if the op is part of a block that is recomputed.
  std::shared_ptr<const RecomputedBlock> block;
  /// The innermost loop that it belongs to, or null. If it is a junction, the place of its port there.
  LoopHistory* loop = nullptr;
  std::optional<std::size_t> port;
};

inline TensorData without_values(TensorData data) {
  data.buffer.reset();
  data.symbol = -1;
  return data;
}

inline Tensor tensor_of(TensorData data) {
  Tensor tensor;
  TensorAccess::of(tensor) = std::make_shared<TensorData>(std::move(data));
  return tensor;
}

}  // namespace lockstep::detail
