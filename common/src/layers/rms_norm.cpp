#include "layers/checks.hpp"
#include "lockstep/layers/normalization.hpp"
#include "lockstep/ops/transformer.hpp"

namespace lockstep {

RMSNorm::RMSNorm(Options options) : options_(std::move(options)) {
  detail::OptionCheck("rms_norm", *this).not_negative("epsilon", options_.epsilon);
}

Tensor RMSNorm::forward(const Tensor& x) {
  detail::require_least_rank("rms_norm", x, 1, "[..., channels]");
  detail::require_dtype("rms_norm", x, *this);
  return rms_norm(x, parameter("gamma", {x.dim(-1)}, options_.gamma_initializer).value(), options_.epsilon);
}

}  // namespace lockstep
