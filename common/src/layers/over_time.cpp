#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/layers/recurrent.hpp"
#include "lockstep/layers/time_distributed.hpp"

// The function that a caller passes runs outside any `CalledFrom`, so that its ops keep their own lines.
namespace lockstep::detail {
namespace {

constexpr std::string_view time_axes = "[batch, time, ...]";
constexpr std::string_view folded_frames = "Frames::folded";
constexpr std::string_view single_frames = "Frames::frame_by_frame";

/// `leading`, followed by the extents of `shape` from axis `from` on.
Shape with_leading(Shape leading, const Shape& shape, int from) {
  for (int axis = from; axis < shape.rank(); ++axis) leading.push_back(shape[axis]);
  return leading;
}

Tensor fold_time(const Located& x) {
  const CalledFrom called({x.line, folded_frames});
  require_least_rank("time_distributed", x.tensor, 2, time_axes);
  const Shape& shape = x.tensor.shape();
  return reshape(x.tensor, with_leading({shape[0] * shape[1]}, shape, 2));
}

Tensor unfold_time(const Tensor& y, const Located& x) {
  const CalledFrom called({x.line, folded_frames});
  const Shape leading{x.tensor.dim(0), x.tensor.dim(1)};
  if (y.rank() == 0 || y.dim(0) != leading.count()) {
    fail("time_distributed", text("the layer must keep the batch of ", leading.count(), ", but returned ", y.type()));
  }
  return reshape(y, with_leading(leading, y.shape(), 1));
}

}  // namespace

Tensors time_steps(const Located& x, std::string_view kind) {
  const CalledFrom called({x.line, kind});
  require_least_rank(kind, x.tensor, 2, time_axes);
  if (x.tensor.dim(1) == 0) fail(kind, text("input ", x.tensor.type(), " has no time steps"));
  return unstack(x.tensor, 1);
}

Tensor map_frames(const Located& x, std::optional<Frames> frames,
                  const std::function<Tensor(const Tensor&)>& function) {
  if (!frames) fail("time_distributed", "the option frames must be Frames::folded or Frames::frame_by_frame");
  if (frames == Frames::folded) return unfold_time(function(fold_time(x)), x);
  Tensors parts;
  {
    const CalledFrom called({x.line, single_frames});
    parts = time_steps(x, "time_distributed");
  }
  for (Tensor& part : parts) part = function(part);
  const CalledFrom called({x.line, single_frames});
  return stack(parts, 1);
}

}  // namespace lockstep::detail
