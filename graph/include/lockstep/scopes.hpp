#pragma once

#include <functional>
#include <optional>
#include <type_traits>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/tensor_tree.hpp"
#include "lockstep/grad.hpp"

// Both run a function at once and return its result, but keep less for `grad` than a step does otherwise.
namespace lockstep {

namespace detail {
void run_recomputed(const std::function<void()>& function);
}

/// Keeps only what goes into `block`; `grad` computes its inner values again when it gets there. That trades a second
/// forward pass for their memory, and changes no bit. The function itself runs once, so statistics are updated and
/// random numbers drawn once.
template <class Function>
auto recompute(Function&& block) {
  std::optional<std::invoke_result_t<Function&>> result;
  detail::run_recomputed([&] { result.emplace(block()); });
  return std::move(*result);
}

/// Keeps nothing: the result, which may be anything that a step can return, is a constant to `grad`.
template <class Function>
auto without_gradients(Function&& function, Line line = {}) {
  const detail::Override<bool> unrecorded(detail::context().recording, false);
  if constexpr (std::is_void_v<std::invoke_result_t<Function&>>) {
    function();
  } else {
    auto result = function();
    detail::Flattener flat = detail::flat_tree(result);
    // The result may be a tensor from before, with its history.
    for (Tensor& tensor : flat.tensors) tensor = stop_gradient(tensor, line);
    return detail::with_tensors(std::move(result), flat.tensors);
  }
}

}  // namespace lockstep
