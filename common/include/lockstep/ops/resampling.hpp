#pragma once

#include <optional>

#include "lockstep/ops/padding.hpp"
#include "lockstep/tensor.hpp"

// Images are [batch, height, width, channels].
namespace lockstep {

enum class Interpolation {
  nearest,
  bilinear,
  bicubic,  ///< as in PyTorch: Keys's kernel with a = -0.75, and the edges repeated
};

/// Where output position i of m lies among n input positions.
enum class Grid {
  half_pixel,     ///< (i + 1/2) n / m - 1/2
  asymmetric,     ///< i n / m; with `nearest`, rounded down
  align_corners,  ///< i (n - 1) / (m - 1)
};

struct ResizeOptions {
  Interpolation interpolation = Interpolation::bilinear;
  Grid grid = Grid::half_pixel;
};

/// Does not smooth when it shrinks.
Tensor resize(const Tensor& x, Size2 size, const ResizeOptions& options = {}, Line line = {});

struct PoolOptions {
  Size2 window = 2;
  /// The window, unless given.
  std::optional<Size2> stride;
  Padding padding = Padding::valid;
  /// For `average_pool` only: whether padding counts as zeros (PyTorch) or is left out of the mean (Keras).
  bool count_padding = false;
  /// As in PyTorch: whether a last window counts that starts within the input and runs past the padding.
  bool ceil_mode = false;
};

/// The gradient goes to the first largest value of each window.
Tensor max_pool(const Tensor& x, const PoolOptions& options = {}, Line line = {});
Tensor average_pool(const Tensor& x, const PoolOptions& options = {}, Line line = {});

}  // namespace lockstep
