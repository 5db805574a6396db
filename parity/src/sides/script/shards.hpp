#pragma once

#include "sides/script/step.hpp"

namespace lockstep::parity::script {

/// Adds its inputs, each at its place in `starts`, into zeros of the `size`, which is flattened for that if `flat`.
inline constexpr std::string_view whole_op = "@whole";

/// Of a step with several ranks: moves the ranks' own tensors to its `shards`, and makes its `state` that of one model.
/// Shards are joined, other stages' tensors are added, and further copies become `replicas`.
void join_shards(Step& step, const std::function<std::int64_t(Value)>& real_bits);

}  // namespace lockstep::parity::script
