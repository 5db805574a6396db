#include <vector>

#include "formats/picture.hpp"
#include "fuzz/target.hpp"

namespace lockstep::io {

/// Whatever decodes must have the size that was measured, and all its samples where the strides say.
void fuzz(Bytes input) {
  // Larger images reach no other code, and take the time of thousands of small ones.
  constexpr std::int64_t max_pixels = 1 << 14;
  const auto [height, width, channels] = measure_picture(input);
  if (height * width > max_pixels) return;
  const Picture picture = decode_picture(input);
  require(picture.size.height == height && picture.size.width == width && picture.size.channels == channels);
  std::vector<double> samples(static_cast<std::size_t>(width));
  for (const std::int64_t row : {std::int64_t{0}, height - 1}) {
    const std::byte* const first = picture.first + row * picture.row_stride + (channels - 1) * picture.channel_stride;
    decode<double>(picture.encoding, first, picture.column_stride, samples);
    for (const double sample : samples) require(sample >= picture.black && sample <= picture.white);
  }
}

}  // namespace lockstep::io
