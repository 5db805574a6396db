#include "layers/checks.hpp"
#include "lockstep/buckets.hpp"
#include "lockstep/detail/loop.hpp"
#include "lockstep/detail/tensor_data.hpp"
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

void require_time_steps(const Located& x, std::string_view kind) {
  const CalledFrom called({x.line, kind});
  require_least_rank(kind, x.tensor, 2, time_axes);
  if (x.tensor.dim(1) == 0) fail(kind, text("input ", x.tensor.type(), " has no time steps"));
}

std::optional<Tensor> step_mask(const Located& x, const Sequences& sequences) {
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
  return mask.defined() ? std::optional(mask) : std::nullopt;
}

Tensors initial_state(Tensors own, const Tensors& given, Line line) {
  const CalledFrom called(line);
  if (!given.empty() && given.size() != own.size()) {
    fail("recurrent", text("the cell's state has ", own.size(), " tensors, but ", given.size(), " are given"));
  }
  if (!given.empty()) own = given;
  return own;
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
  {
    const CalledFrom called({x.line, single_frames});
    require_time_steps(x, "time_distributed");
  }
  const auto round = [&](std::tuple<> nothing, const Tensor& frame) { return std::pair(nothing, function(frame)); };
  return scan_as({x.line, single_frames}, round, std::tuple<>(), x.tensor, {.axis = 1}).second;
}

}  // namespace lockstep::detail

const lockstep::Tensors& lockstep::TimeSteps::parts() const {
  // Parts that were cut inside a body end with its round.
  const std::uint64_t round = parts_.empty() ? 0 : detail::data_of(parts_.front()).round;
  if (parts_.empty() || (round != 0 && !detail::is_open(&detail::OpenRound::number, round)))
    parts_ = unstack(sequence_, 1, line_);
  return parts_;
}
