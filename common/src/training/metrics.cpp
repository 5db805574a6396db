#include "lockstep/metrics.hpp"

#include "layers/checks.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/ops.hpp"

namespace lockstep {

Mean::Mean()
    : total_(variable(Role::control, "total", {DType::f64, {}}, initializers::zeros())),
      count_(variable(Role::control, "count", {DType::f64, {}}, initializers::zeros())) {}

void Mean::update(const Tensor& values, double weight, Line line) {
  const detail::CalledFrom called(line);
  detail::OptionCheck("mean", line).not_negative("weight", weight);
  if (weight == 0) return;
  const Tensor added = weight * sum(cast(values, DType::f64));
  total_.assign(total_ + added);
  count_.assign(count_ + weight * static_cast<double>(values.count()));
}

Tensor Mean::result(Line line) const {
  const detail::CalledFrom called(line);
  const Tensor count = count_.value();
  const Tensor divisor = where(count > 0, count, 1);
  return cast(total_ / divisor, dtype());
}

void Mean::reset(Line line) {
  const detail::CalledFrom called(line);
  const Tensor zero = scalar(0, DType::f64);
  total_.assign(zero);
  count_.assign(zero);
}

}  // namespace lockstep
