#pragma once

#include <optional>

#include "kernels/convolution/shape.hpp"
#include "kernels/matmul.hpp"

namespace lockstep::detail::kernels {

/// Another set of kernels for f32 convolutions and matmuls. It computes the bare sums, from the operands that ours
/// take; what a graph pass has joined to them is done afterwards. Where it gives no kernel, ours serves the shape.
/// To add one, name it in `Kernels` and in `other_backend`.
struct Backend {
  std::optional<Kernel> (*convolution)(const ConvolutionShape& shape, Direction direction);
  std::optional<Kernel> (*matmul)(const MatmulShape& shape);
};

extern const Backend onednn_backend;

/// The kernel of the back end that `current_kernels` names, if that is not Lockstep's own and it serves the shape.
std::optional<Kernel> other_convolution(const ConvolutionShape& shape, Direction direction, const Epilogue& epilogue);
std::optional<Kernel> other_matmul(const MatmulShape& shape, Addend addend);

}  // namespace lockstep::detail::kernels
