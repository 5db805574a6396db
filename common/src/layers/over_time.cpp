#include "layers/checks.hpp"
#include "lockstep/buckets.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/layers/recurrent.hpp"
#include "lockstep/layers/time_distributed.hpp"
#include "lockstep/ops/arithmetic.hpp"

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

Tensors step_masks(const Located& x, const Sequences& sequences) {
  const CalledFrom called({x.line, "recurrent"});
  const auto require_type = [&](std::string_view what, const Tensor& given, const Type& type) {
    if (given.defined() && given.type() != type)
      fail("recurrent", text("the ", what, " must be ", type, ", not ", given.type()));
  };
  require_type("mask", sequences.mask, {DType::boolean, {x.tensor.dim(0), x.tensor.dim(1)}});
  require_type("lengths", sequences.lengths, {DType::i64, {x.tensor.dim(0)}});
  Tensor mask = sequences.mask;
  if (sequences.lengths.defined()) {
    const Tensor within = sequence_mask(sequences.lengths, x.tensor.dim(1));
    mask = mask.defined() ? logical_and(mask, within) : within;
  }
  return mask.defined() ? unstack(mask, 1) : Tensors();
}

void set_initial_state(const std::vector<Tensor*>& parts, const Tensors& given, Line line) {
  const CalledFrom called(line);
  if (!given.empty() && given.size() != parts.size()) {
    fail("recurrent", text("the cell's state has ", parts.size(), " tensors, but ", given.size(), " are given"));
  }
  for (std::size_t part = 0; part < given.size(); ++part) *parts[part] = given[part];
}

Tensor choose_rows(const Tensor& mask, const Tensor& chosen, const Tensor& other, Line line) {
  const CalledFrom called({line, "recurrent"});
  Shape rows = mask.shape();
  while (rows.rank() < chosen.rank()) rows.push_back(1);
  return where(reshape(mask, rows), chosen, other.defined() ? other : scalar(0, chosen.dtype()));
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
