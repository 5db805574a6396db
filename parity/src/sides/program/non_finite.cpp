#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "lockstep/detail/tensor_data.hpp"
#include "sides/program/non_finite.hpp"
#include "sides/program/replay.hpp"

namespace lockstep::parity {
namespace {

/// Views, reads and writes hand on a tensor's memory, so that is what an origin is tied to.
const void* memory_of(const Tensor& tensor) { return detail::data_of(tensor).buffer.get(); }

}  // namespace

std::optional<NonFiniteOrigin> trace_non_finite(const Turn& turn, const Key& key) {
  // An infinity that a `where` or a softmax swallows is harmless, so origins are carried along to the results.
  std::unordered_map<const void*, NonFiniteOrigin> origins;
  for (const Node& node : turn.trace().nodes) {
    const double largest = node.kind == Node::Kind::data ? largest_magnitude(node.data) : 0;
    if (!std::isfinite(largest)) origins[memory_of(node.data)] = {node.place, node.key, !node.key, std::isnan(largest)};
  }
  const auto follow = [&](const detail::Op& op, detail::TensorSpan inputs) {
    std::optional<NonFiniteOrigin> given;
    for (const Tensor& input : inputs) {
      const auto known = origins.find(memory_of(input));
      if (known != origins.end() && (!given || (known->second.is_nan && !given->is_nan))) given = known->second;
    }
    Tensors outputs = detail::bind_all(op, inputs);
    for (const Tensor& output : outputs) {
      const double largest = largest_magnitude(output);
      origins.erase(memory_of(output));
      if (std::isfinite(largest)) continue;
      NonFiniteOrigin made{
          place_of(detail::context().site), {}, numerics_of(op).purpose == Purpose::number, std::isnan(largest)};
      // An infinity may be a mask that is meant. The op that makes a NaN of it is not.
      const bool makes_it = !given || (made.is_nan && !given->is_nan);
      if (given && makes_it) made.infinity = std::make_shared<const NonFiniteOrigin>(*given);
      origins.emplace(memory_of(output), makes_it ? made : *given);
    }
    return outputs;
  };
  const Values results =
      replay_with(turn.trace(), {.gradients = turn.given_gradients, .wanted = std::set{key}, .whole = true}, {follow});
  const auto origin = results.contains(key) ? origins.find(memory_of(results.at(key))) : origins.end();
  return origin == origins.end() ? std::nullopt : std::optional(origin->second);
}

}  // namespace lockstep::parity
