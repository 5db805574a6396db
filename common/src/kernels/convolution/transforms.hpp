#pragma once

#include <cstdint>
#include <span>

#include "kernels/matmul/blocking.hpp"
#include "kernels/matmul/microkernels.hpp"
#include "lockstep/shape.hpp"

namespace lockstep::detail::kernels {

/// The most channels that one call transforms.
inline constexpr std::int64_t most_tile_channels = 128;

/// A grid of square tiles over each of a row of images. Tiles are numbered through the grid, then through the images.
/// Pixels outside an image read as zero and are not written.
struct Tiling {
  Size2 size;
  std::int64_t image_stride;
  /// In floats, to the pixel below and to the pixel on the right.
  Size2 stride;
  /// The first tile's corner.
  Size2 corner = 0;
  Size2 grid = 1;
  std::int64_t advance = 0;
};

/// Transformed tiles: a matrix [tile, channel] for each point, with rows of a whole number of vectors.
struct Planes {
  float* data;
  std::int64_t point_stride;
  std::int64_t tile_stride;

  float* plane(std::int64_t point) const { return data + point * point_stride; }
};

using ToPlanes = void (*)(const float* images, const Tiling& tiling, Range tiles, std::int64_t channels,
                          const Planes& planes);
/// With `add`, the pixels' old values are added before `finish`.
using FromPlanes = void (*)(const Planes& planes, const Tiling& tiling, Range tiles, std::int64_t channels, bool add,
                            const Finish& finish, float* images);

/// The two-dimensional transforms of F(tile x tile, window x window).
struct Scheme {
  std::int64_t tile;
  std::int64_t window;
  ToPlanes from_source, from_weights, from_result;
  FromPlanes to_result, to_weights;

  std::int64_t points() const { return (tile + window - 1) * (tile + window - 1); }
};

/// For the best instruction set that is enabled now. Ask when preparing a kernel.
std::span<const Scheme> schemes();

}  // namespace lockstep::detail::kernels
