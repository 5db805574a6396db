#pragma once

#include "lockstep/operand.hpp"

// The prediction comes first. A target has the prediction's shape, or is a plain number: nothing is broadcast.
namespace lockstep {

enum class Reduction {
  mean,
  sum,
  none,  ///< one loss per element, or per row of class logits
};

/// `target` is the probability of class 1.
Tensor binary_cross_entropy(const Tensor& logits, const Operand& target, Reduction reduction = Reduction::mean,
                            Line line = {});
/// Classes are the last axis, and `target` has a probability for each.
Tensor categorical_cross_entropy(const Tensor& logits, const Tensor& target, Reduction reduction = Reduction::mean,
                                 Line line = {});
/// `labels` are i64 classes, in the shape of `logits` without its last axis.
Tensor sparse_cross_entropy(const Tensor& logits, const Tensor& labels, Reduction reduction = Reduction::mean,
                            Line line = {});

struct CrossEntropyOptions {
  /// Rows with this label, such as padding, have the loss 0 and do not count in the mean. With none left it is 0.
  std::optional<std::int64_t> ignore_index = std::nullopt;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
};

Tensor sparse_cross_entropy(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options,
                            Line line = {});

Tensor squared_error(const Tensor& prediction, const Operand& target, Reduction reduction = Reduction::mean,
                     Line line = {});
Tensor absolute_error(const Tensor& prediction, const Operand& target, Reduction reduction = Reduction::mean,
                      Line line = {});
/// Half the square of an error of up to `delta`; beyond that, linear with the slope `delta`.
Tensor huber_error(const Tensor& prediction, const Operand& target, double delta = 1,
                   Reduction reduction = Reduction::mean, Line line = {});

}  // namespace lockstep
