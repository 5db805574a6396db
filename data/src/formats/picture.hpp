#pragma once

#include <optional>

#include "io/formats/scalars.hpp"

namespace lockstep::io {

struct PictureSize {
  std::int64_t height = 0;
  std::int64_t width = 0;
  /// Grey, grey and alpha, RGB, or RGB and alpha.
  int channels = 0;

  bool has_colour() const { return channels >= 3; }
  bool has_alpha() const { return channels % 2 == 0; }
};

/// One image's samples, wherever they lie. Every format ends in this, which is why equal pixels give equal results.
struct Picture {
  PictureSize size;
  Encoding encoding;
  double black = 0;
  double white = 255;
  std::shared_ptr<const void> owner;
  /// The first channel of the top left pixel. The strides are in bytes, and may be negative.
  const std::byte* first = nullptr;
  std::ptrdiff_t row_stride = 0;
  std::ptrdiff_t column_stride = 0;
  std::ptrdiff_t channel_stride = 0;
};

/// Refuses an image without pixels, or with more than the limits allow.
void check_picture_size(std::int64_t height, std::int64_t width);

/// Whether the file starts as PNG, JPEG, WebP, TIFF or BMP does.
bool is_picture(Bytes file);
/// What `decode_picture` would give, from the header where possible. Refuses a file that is cut off.
PictureSize measure_picture(Bytes file);
/// Upright, as its EXIF orientation says.
Picture decode_picture(Bytes file);

}  // namespace lockstep::io
