#pragma once

#include "kernels/normalization.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/detail/updates.hpp"

// Inputs and outputs are those of the kernels. ReLUs, clips and gates are set only by graph passes, after all gradients
// are taken. The mean and variance that the gradient ops take only save work: the rules treat them as functions of x.
namespace lockstep::detail {

struct NormalizedBatch {
  Tensor output;
  Moments moments;
  /// How many values each channel's moments stand for, if they are those of all ranks.
  Tensor pooled_count;
};

/// `batch_norm` with the given statistics, unless the job imposes others. On an empty shard, per-replica moments are
/// those that change nothing: mean 0 and variance 1.
NormalizedBatch normalize_batch(const Tensor& x, const Tensor& gamma, const Tensor& beta, double epsilon,
                                BatchStatistics statistics);

struct BatchNormOp {
  static constexpr std::string_view name = "batch_norm";
  double epsilon;
  bool across_ranks = false;
  FusedRelu relu;
  std::optional<Bounds> clip;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op.with(Terms::per_channel); }
  Traits traits() const {
    return {.keeps_inputs = 0b011,
            .keeps_outputs = 0b110,
            .differentiable_outputs = 1,
            .effect = across_ranks,
            .repeats = true};
  }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

struct BatchNormGradient {
  static constexpr std::string_view name = "batch_norm_gradient";
  double epsilon;
  bool across_ranks = false;
  Gates gates;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op.with(Terms::per_channel); }
  Traits traits() const { return {.keeps_inputs = Traits::all, .effect = across_ranks}; }
  Types infer(TypeSpan inputs) const { return {inputs[1], inputs[2], inputs[2]}; }
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

struct BatchNormSecondGradient {
  static constexpr std::string_view name = "batch_norm_second_gradient";
  double epsilon;
  bool across_ranks = false;
  FusedRelu after;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op.with(Terms::per_channel); }
  Traits traits() const { return {.keeps_inputs = Traits::all, .effect = across_ranks}; }
  Types infer(TypeSpan inputs) const { return {inputs[3], inputs[4], inputs[5]}; }
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

struct Normalize {
  static constexpr std::string_view name = "normalize";
  double epsilon;
  FusedRelu relu;

  void attributes(AttributeVisitor& visit);
  Numerics numerics() const { return cancelling_op; }
  Traits traits() const { return {.keeps_inputs = Traits::all}; }
  Types infer(TypeSpan inputs) const;
  Tensors gradient(const Backward& backward) const;
  Kernel prepare(TypeSpan inputs, TypeSpan outputs) const;
};

}  // namespace lockstep::detail
