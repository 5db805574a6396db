#pragma once

#include <cstdint>

#include "lockstep/detail/wrapping.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/layer.hpp"

namespace lockstep {

struct DenseOptions {
  std::int64_t units = 0;
  bool use_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer bias_initializer = initializers::zeros();
};

/// [..., inputs] to [..., units], with a kernel of [inputs, units].
class Dense : public Layer<Dense>, detail::BuiltIn {
 public:
  using Options = DenseOptions;
  explicit Dense(Options options);

  Tensor forward(const Tensor& x, const detail::KernelMap& map = {});

  Variable kernel() const { return variable("kernel"); }
  Variable bias() const { return variable("bias"); }
  std::vector<ExpectedWeight> expected_weights() const override;

 private:
  Options options_;
  Variable kernel_;
  Variable bias_;
};

}  // namespace lockstep
