#include "layers/checks.hpp"
#include "lockstep/losses.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {

Tensor sparse_cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options, Line line) {
  const detail::CalledFrom called(line);
  const double smoothing = options.label_smoothing;
  detail::OptionCheck("sparse_cross_entropy", line).from_zero_to_one("label_smoothing", smoothing);
  const Tensor counts = options.ignore_index ? not_equal(labels, *options.ignore_index) : Tensor();
  Tensor losses = sparse_cross_entropy(logits, counts.defined() ? where(counts, labels, 0) : labels, Reduction::none);
  if (smoothing > 0) {
    const Tensor spread = -smoothing * mean(log_softmax(logits), {-1});
    losses = smoothing == 1 ? spread : (1 - smoothing) * losses + spread;
  }
  if (counts.defined()) losses = where(counts, losses, 0);
  if (options.reduction == Reduction::none) return losses;
  if (options.reduction == Reduction::sum) return sum(losses);
  if (!counts.defined()) return mean(losses);
  const Tensor count = cast(sum(cast(counts, DType::i64)), losses.dtype());
  const Tensor total = sum(losses);
  return total / maximum(count, 1);
}

}  // namespace lockstep
