#pragma once

#include <concepts>

#include "lockstep/tensor.hpp"

// Without axes these reduce all of them. An empty list of axes reduces none.
namespace lockstep {

/// Whether reduced axes stay, with extent 1.
enum class KeepAxes { no, yes };

Tensor sum(const Tensor& x, Line line = {});
Tensor sum(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
Tensor mean(const Tensor& x, Line line = {});
Tensor mean(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
/// Equal values share the gradient evenly.
Tensor max(const Tensor& x, Line line = {});
Tensor max(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
Tensor min(const Tensor& x, Line line = {});
Tensor min(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
/// Divided by the count, not by one less.
Tensor variance(const Tensor& x, Line line = {});
Tensor variance(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
/// The Euclidean norm. Where it is 0, so are its gradients of every order.
Tensor norm2(const Tensor& x, Line line = {});
Tensor norm2(const Tensor& x, const Axes& axes, KeepAxes keep = KeepAxes::no, Line line = {});
/// The i64 position of the first largest value.
Tensor argmax(const Tensor& x, int axis, Line line = {});

// Over one axis. As templates they leave `{}` the empty list.
template <std::integral Axis>
Tensor sum(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return sum(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}
template <std::integral Axis>
Tensor mean(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return mean(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}
template <std::integral Axis>
Tensor max(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return max(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}
template <std::integral Axis>
Tensor min(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return min(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}
template <std::integral Axis>
Tensor variance(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return variance(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}
template <std::integral Axis>
Tensor norm2(const Tensor& x, Axis axis, KeepAxes keep = KeepAxes::no, Line line = {}) {
  return norm2(x, Axes{static_cast<std::int64_t>(axis)}, keep, line);
}

}  // namespace lockstep
