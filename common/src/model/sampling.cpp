#include <cmath>

#include "layers/checks.hpp"
#include "lockstep/detail/require.hpp"
#include "lockstep/ops.hpp"
#include "lockstep/random.hpp"

namespace lockstep {

Tensor Random::categorical(const Tensor& logits, const SamplingOptions& options, Line line) {
  const detail::CalledFrom caller(line);
  const detail::OptionCheck check("categorical", line);
  check.not_negative("temperature", options.temperature);
  check.at_least_one("top_k", options.top_k.value_or(1));
  check.positive("top_p", options.top_p);
  check.from_zero_to_one("top_p", options.top_p);
  detail::require_least_rank("categorical", logits, 1, "[..., classes]");
  if (options.temperature == 0) return argmax(logits, -1);

  const std::int64_t classes = std::min(logits.dim(-1), options.top_k.value_or(INT64_MAX));
  const bool limited = classes < logits.dim(-1) || options.top_p < 1;
  const SortResult candidates = limited ? top_k(stop_gradient(logits), classes) : SortResult{stop_gradient(logits)};
  const Tensor largest = max(candidates.values, {-1}, KeepAxes::yes);
  detail::require_all(largest > -INFINITY, "a row of logits holds a NaN, or leaves no class a chance");
  // Measured from the largest, no logit overflows at a low temperature, and an infinite one is certain.
  const Tensor below = (candidates.values - largest) / options.temperature;
  Tensor chances = cast(softmax(where(candidates.values < largest, below, 0)), DType::f64);
  if (options.top_p < 1) chances = where(cumsum(chances, -1) - chances < options.top_p, chances, 0);
  // The draw falls into one class's stretch of the running sum, and a class without a chance has none.
  const Tensor running = cumsum(chances, -1);
  const Tensor total = max(running, {-1}, KeepAxes::yes);
  const Tensor drawn = cast(uniform(total.shape()), DType::f64) * total;
  const Tensor place = sum(cast(running <= drawn, DType::i64), {-1}, KeepAxes::yes);
  return squeeze(limited ? take_along_axis(candidates.indices, place, -1) : place, -1);
}

}  // namespace lockstep
