#pragma once

#include "kernels/relu.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/ops/convolution.hpp"
#include "ops/window.hpp"

// The three convolutions are each other's gradients. A `relu` is set only by a graph pass, after all gradients
// are taken.
namespace lockstep::detail {

/// (x, weights[, bias]) -> y
struct Convolution {
  static constexpr std::string_view name = "convolution";
  Sliding sliding;
  std::int64_t groups;
  ConvolutionAlgorithm algorithm;
  MatmulPrecision precision;
  FusedRelu relu;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op; }
  Traits traits() const { return {.keeps_inputs = 0b11}; }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

/// (dy, weights[, bias]) -> dx, whose images have `size`
struct ConvolutionInputGradient {
  static constexpr std::string_view name = "convolution_input_gradient";
  Sliding sliding;
  std::int64_t groups;
  ConvolutionAlgorithm algorithm;
  MatmulPrecision precision;
  Size2 size;
  FusedRelu relu;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op; }
  Traits traits() const { return {.keeps_inputs = 0b11}; }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

/// (x, dy) -> dweights
struct ConvolutionWeightGradient {
  static constexpr std::string_view name = "convolution_weight_gradient";
  Sliding sliding;
  std::int64_t groups;
  ConvolutionAlgorithm algorithm;
  MatmulPrecision precision;
  Size2 window;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op.with(Terms::per_channel); }
  Traits traits() const { return {.keeps_inputs = 0b11}; }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

}  // namespace lockstep::detail
