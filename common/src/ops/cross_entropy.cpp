#include "ops/cross_entropy.hpp"

#include "kernels/softmax.hpp"
#include "ops/support.hpp"

namespace lockstep::detail {
namespace {

SoftmaxShape rows_of_logits(TypeSpan inputs) { return {inputs[1].shape.count(), *(inputs[0].shape.end() - 1)}; }

/// (logits, labels, the losses' gradient, statistics) -> the logits' gradient. The statistics only save work.
struct CrossEntropyGradient {
  static constexpr std::string_view name = "cross_entropy_gradient";

  Traits traits() const { return {.keeps_inputs = 0b0111}; }
  Numerics numerics() const { return cancelling_op; }
  Types infer(TypeSpan inputs) const { return {inputs[0]}; }
  Tensors gradient(const Backward& backward) const {
    const auto plain = [](const Tensors& in) -> Tensors {
      const Tensor shares = softmax(in[0]);
      const Tensor excess = shares - one_hot(in[1], in[0].dim(-1), in[0].dtype());
      return {excess * expand_dims(in[2], -1)};
    };
    Tensors gradients = pull_back(plain, backward.inputs.first(3), backward.gradients, backward.wanted);
    gradients.resize(backward.inputs.size());
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::cross_entropy_gradient
                            : reference::cross_entropy_gradient)(rows_of_logits(inputs));
  }
};

/// (logits, labels) -> (losses, statistics)
struct CrossEntropy {
  static constexpr std::string_view name = "cross_entropy";

  Traits traits() const {
    return {.keeps_inputs = 0b11, .keeps_outputs = 0b10, .differentiable_outputs = 1, .effect = true};
  }
  // The statistics hold a maximum, whose kink cancels out of everything that is computed from them.
  Numerics numerics() const { return cancelling_op.with(Kink::settled); }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs.first(1));
    require(rows_of_logits(inputs).columns > 0, "the logits ", inputs[0].shape, " have no classes");
    return {{inputs[0].dtype, inputs[1].shape}, {inputs[0].dtype, {inputs[1].shape.count(), 2}}};
  }
  Tensors gradient(const Backward& backward) const {
    return {bind(CrossEntropyGradient{},
                 {backward.inputs[0], backward.inputs[1], backward.gradient(), backward.outputs[1]}),
            {}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return (is_fast(inputs) ? kernels::cross_entropy : reference::cross_entropy)(rows_of_logits(inputs));
  }
};

}  // namespace

Tensor cross_entropy_of_labels(const Tensor& logits, const Tensor& labels) {
  return detail::bind(CrossEntropy{}, {logits, labels});
}

}  // namespace lockstep::detail
