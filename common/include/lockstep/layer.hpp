#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "lockstep/module.hpp"
#include "lockstep/operand.hpp"
#include "lockstep/phase.hpp"

namespace lockstep {

namespace detail {

/// While it lives, ops belong to the layer.
class LayerScope {
 public:
  /// The ops of a `built_in` layer are reported at the line that called it, those of any other at their own lines.
  LayerScope(const Module& layer, std::optional<Phase> phase, const Located& input, bool built_in);
  LayerScope(const LayerScope&) = delete;
  LayerScope& operator=(const LayerScope&) = delete;
  ~LayerScope();

  void set_output(const Tensor& output) { output_ = output; }

 private:
  const Module& layer_;
  Tensor output_;
  std::string_view previous_path_;
  Line previous_line_;
  std::string_view previous_function_;
  bool previous_pinned_;
  DefaultDType dtype_;
};

template <class... Arguments>
std::optional<Phase> phase_among(const Arguments&... arguments) {
  std::optional<Phase> phase;
  [[maybe_unused]] const auto note = [&](const auto& argument) {
    if constexpr (std::is_same_v<decltype(argument), const Phase&>) phase = argument;
  };
  (note(arguments), ...);
  return phase;
}

/// A second base of the library's own layers.
struct BuiltIn {};

}  // namespace detail

/// The base of a layer: `struct Critic : Layer<Critic>`, with a `forward` that takes a tensor first and is otherwise
/// free. Call the layer, not its `forward`, so that errors, profiles and the checker know its path.
template <class Derived>
class Layer : public Module {
 public:
  template <class... Arguments>
  auto operator()(const Located& x, Arguments&&... arguments) {
    detail::LayerScope scope(*this, detail::phase_among(arguments...), x, std::is_base_of_v<detail::BuiltIn, Derived>);
    auto result = static_cast<Derived&>(*this).forward(x.tensor, std::forward<Arguments>(arguments)...);
    if constexpr (std::is_same_v<decltype(result), Tensor>) scope.set_output(result);
    return result;
  }
};

}  // namespace lockstep
