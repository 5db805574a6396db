#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "lockstep/detail/wrapping.hpp"
#include "lockstep/layer.hpp"

namespace lockstep {

/// How a layer is applied to every frame. The two give a batch norm different statistics, so neither is a default.
enum class Frames {
  folded,          ///< one call, with time folded into the batch
  frame_by_frame,  ///< a `scan` over the frames
};

namespace detail {
Tensor map_frames(const Located& x, std::optional<Frames> frames, const std::function<Tensor(const Tensor&)>& function);
}

/// Applies a layer or function to every frame of `x`, [batch, time, ...], and passes `arguments`, such as a `Phase`, on
/// to it. The layer keeps its own path.
template <class Function, class... Arguments>
Tensor time_distributed(Function&& function, const Located& x, Frames frames, Arguments&&... arguments) {
  return detail::map_frames(
      x, frames, [&](const Tensor& part) { return detail::call_from(x.line, function, part, arguments...); });
}

template <class Inner>
struct TimeDistributedOptions {
  detail::OptionsOf<Inner> layer = {};
  /// Must be given.
  std::optional<Frames> frames = std::nullopt;
};

/// `time_distributed` over a child of its own, named "layer".
template <class Inner>
class TimeDistributed : public Layer<TimeDistributed<Inner>>, detail::BuiltIn {
 public:
  using Options = TimeDistributedOptions<Inner>;
  explicit TimeDistributed(Options options)
      : layer(detail::add_inner<Inner>(*this, "layer", std::move(options.layer))), frames_(options.frames) {}

  template <class... Arguments>
    requires detail::Forwards<Inner, Arguments...>
  Tensor forward(const Tensor& x, Arguments&&... arguments) {
    return detail::map_frames(x, frames_, [&](const Tensor& part) { return layer(part, arguments...); });
  }

  Inner& layer;

 private:
  std::optional<Frames> frames_;
};

}  // namespace lockstep
