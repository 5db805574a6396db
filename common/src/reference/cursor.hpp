#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/movement.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail::reference {

/// Walks a view that is not empty in row-major order.
class Cursor {
 public:
  explicit Cursor(const StridedView& view, std::int64_t position = 0) : view_(view), index_(view.shape) {
    for (int axis = view.shape.rank() - 1; axis >= 0; --axis) {
      index_[axis] = position % view.shape[axis];
      position /= view.shape[axis];
      view_.offset += index_[axis] * view.strides[axis];
    }
  }

  /// The offset of the present element. Then moves on by one.
  std::int64_t next() {
    const std::int64_t offset = view_.offset;
    for (int axis = view_.shape.rank() - 1; axis >= 0; --axis) {
      view_.offset += view_.strides[axis];
      if (++index_[axis] < view_.shape[axis]) break;
      view_.offset -= view_.strides[axis] * view_.shape[axis];
      index_[axis] = 0;
    }
    return offset;
  }

  /// Calls `body(offset, stride, length)` for the runs along the last axis that the next `count` elements make up.
  template <class Body>
  void for_each_run(std::int64_t count, const Body& body) {
    const int last = view_.shape.rank() - 1;
    if (last < 0) return body(view_.offset, 0, count);
    while (count > 0) {
      const std::int64_t length = std::min(count, view_.shape[last] - index_[last]);
      body(view_.offset, view_.strides[last], length);
      view_.offset += (length - 1) * view_.strides[last];
      index_[last] += length - 1;
      next();
      count -= length;
    }
  }

 private:
  StridedView view_;
  Shape index_;
};

/// A dense tensor of shape `from` as it looks when broadcast to `to`. It names elements more than once.
inline StridedView broadcast_view(const Shape& from, const Shape& to) {
  StridedView view{.shape = to, .strides = to};
  std::int64_t stride = 1;
  for (int back = 1; back <= to.rank(); ++back) {
    const std::int64_t extent = back <= from.rank() ? from[from.rank() - back] : 1;
    view.strides[to.rank() - back] = extent == 1 ? 0 : stride;
    stride *= extent;
  }
  return view;
}

/// Returns `body(Element{})` for the C++ type that stores `dtype`.
template <class Body>
auto with_element(DType dtype, const Body& body) {
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::f64) return body(double{});
  if (dtype == DType::i64) return body(std::int64_t{});
  return body(bool{});
}

}  // namespace lockstep::detail::reference
