#include "lockstep/losses.hpp"

#include <limits>

#include "layers/checks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"
#include "ops/cross_entropy.hpp"

namespace lockstep {
namespace {

using detail::text;

Tensor reduce(const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::mean ? mean(losses) : sum(losses);
}

Tensor checked_target(std::string_view loss, const Tensor& prediction, const Operand& target) {
  if (target.number) return scalar(*target.number, prediction.dtype());
  if (target.tensor.type() != prediction.type()) {
    detail::fail(loss, text("the prediction is ", prediction.type(), ", but the target is ", target.tensor.type()));
  }
  return target.tensor;
}

/// share * cost, for a cost from 0 up. What has no share costs nothing, even where it is ruled out by an infinite
/// logit.
Tensor weighted(const Tensor& share, const Tensor& cost) {
  const Tensor no_share = equal(share, 0);
  return share * where(logical_and(no_share, equal(cost, std::numeric_limits<double>::infinity())), 0, cost);
}

}  // namespace

Tensor binary_cross_entropy(const Tensor& logits, const Operand& target, Reduction reduction, Line line) {
  const detail::CalledFrom called(line);
  const Tensor truth = checked_target("binary_cross_entropy", logits, target);
  // The shorter softplus(x) - x * truth cancels to nothing where the prediction is confident and right.
  const Tensor if_one = weighted(truth, softplus(-logits));
  const Tensor if_zero = softplus(logits);
  return reduce(if_one + weighted(1 - truth, if_zero), reduction);
}

Tensor categorical_cross_entropy(const Tensor& logits, const Tensor& target, Reduction reduction, Line line) {
  const detail::CalledFrom called(line);
  const Tensor truth = checked_target("categorical_cross_entropy", logits, target);
  return reduce(sum(weighted(truth, -log_softmax(logits)), {-1}), reduction);
}

Tensor sparse_cross_entropy(const Tensor& logits, const Tensor& labels, Reduction reduction, Line line) {
  const detail::CalledFrom called(line);
  detail::require_least_rank("sparse_cross_entropy", logits, 1, "[..., classes]");
  const Type expected{DType::i64, detail::leading_axes(logits.shape())};
  if (labels.type() != expected) {
    detail::fail("sparse_cross_entropy",
                 text("logits ", logits.type(), " need labels ", expected, ", but they are ", labels.type()));
  }
  return reduce(detail::cross_entropy_of_labels(logits, labels), reduction);
}

Tensor squared_error(const Tensor& prediction, const Operand& target, Reduction reduction, Line line) {
  const detail::CalledFrom called(line);
  return reduce(square(prediction - checked_target("squared_error", prediction, target)), reduction);
}

Tensor absolute_error(const Tensor& prediction, const Operand& target, Reduction reduction, Line line) {
  const detail::CalledFrom called(line);
  return reduce(abs(prediction - checked_target("absolute_error", prediction, target)), reduction);
}

Tensor huber_error(const Tensor& prediction, const Operand& target, double delta, Reduction reduction, Line line) {
  const detail::CalledFrom called(line);
  detail::OptionCheck("huber_error", line).positive("delta", delta);
  const Tensor error = prediction - checked_target("huber_error", prediction, target);
  const Tensor clipped = clip(error, -delta, delta);
  return reduce(clipped * (error - 0.5 * clipped), reduction);
}

}  // namespace lockstep
