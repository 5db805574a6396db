#include <algorithm>
#include <array>
#include <cmath>

#include "array_images.hpp"

// An array does not say which of its axes are channels, or which of its values is white.
namespace lockstep::io {
namespace {

constexpr std::int64_t most_channels = 4;

bool is_usual_channel_count(std::int64_t extent) { return extent == 1 || extent == 3 || extent == 4; }

}  // namespace

Picture image_layout(const ArrayHeader& header) {
  const Shape& shape = header.shape;
  const bool has_channels = shape.rank() == 4;
  const bool channels_first = has_channels && shape[3] > most_channels && is_usual_channel_count(shape[1]);
  if (has_channels && !channels_first && (shape[3] < 1 || shape[3] > most_channels)) {
    refuse("has the shape ", shape, ", where neither the last axis nor the second can be an image's 1 to 4 channels");
  }
  constexpr std::int64_t image_sized = 16;
  if (!has_channels && is_usual_channel_count(shape[2]) && std::min(shape[0], shape[1]) >= image_sized) {
    refuse("has the shape ", shape, ", which may be one image or many narrow ones; give it all four axes, ",
           "[images, height, width, channels]");
  }
  const int rows = channels_first ? 2 : 1;
  const int channels = channels_first ? 1 : 3;
  check_picture_size(shape[rows], shape[rows + 1]);
  return {.size = {shape[rows], shape[rows + 1], has_channels ? static_cast<int>(shape[channels]) : 1},
          .encoding = header.encoding,
          .row_stride = header.stride(rows),
          .column_stride = header.stride(rows + 1),
          .channel_stride = has_channels ? header.stride(channels) : 0};
}

void RangeFinder::add(const Encoding& encoding, Bytes values) {
  floating_ = floating_ || is_floating(encoding.scalar);
  const std::size_t width = size_of(encoding.scalar);
  std::array<double, 1024> buffer{};
  while (!values.empty()) {
    const std::span<double> numbers = std::span(buffer).first(std::min(buffer.size(), values.size() / width));
    decode(encoding, values.data(), static_cast<std::ptrdiff_t>(width), numbers);
    for (const double number : numbers) {
      if (!std::isfinite(number)) refuse("holds a value that is not finite");
      lowest_ = std::min(lowest_, number);
      highest_ = std::max(highest_, number);
      fractions_ = fractions_ || number != std::trunc(number);
    }
    values = values.subspan(numbers.size() * width);
  }
}

ValueRange RangeFinder::range() const {
  // Values just outside 0 to 1 are more likely that range overshot than a very flat image of a wider one.
  constexpr double clearly_negative = -0.25;
  constexpr double clearly_above_one = 16;
  if (floating_ && lowest_ >= 0 && highest_ <= 1) return {0, 1};
  if (floating_ && lowest_ >= -1 && lowest_ <= clearly_negative && highest_ <= 1) return {-1, 1};
  if (lowest_ >= 0 && highest_ <= 0xFF && (!fractions_ || highest_ >= clearly_above_one)) return {0, 0xFF};
  if (lowest_ >= 0 && highest_ <= 0xFFFF && !fractions_) return {0, 0xFFFF};
  refuse("has values within ", lowest_, " to ", highest_, ", which leaves open what black and white are; ",
         "store them as 0 to 1 or 0 to 255, or give ImageOptions::stored_range");
}

}  // namespace lockstep::io
