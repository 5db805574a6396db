#include <algorithm>
#include <cmath>

#include "collection.hpp"
#include "formats/codecs.hpp"

namespace lockstep {
namespace {

constexpr std::uint8_t gap_grey = 128;
constexpr std::int64_t max_gap = 1024;

/// NaN comes out black.
std::uint8_t to_sample(double value, const ValueRange& range) {
  const double unit = (value - range.black) / (range.white - range.black);
  return unit > 0 ? static_cast<std::uint8_t>(std::lround(std::min(unit, 1.0) * 0xFF)) : 0;
}

std::string encode_grid(const Tensor& images, const PngOptions& options) {
  if (images.rank() < 3 || images.rank() > 4 || images.count() == 0 || (images.dim(-1) != 1 && images.dim(-1) != 3)) {
    io::refuse("a PNG is made from [height, width, 1 or 3 channels] or a batch of them, not from ", images.shape());
  }
  io::check_range("range", options.range);
  const std::int64_t count = images.rank() == 4 ? images.dim(0) : 1;
  const std::int64_t gap = options.gap;
  const std::int64_t columns = std::min(count, options.columns.value_or(std::lround(std::ceil(std::sqrt(count)))));
  if (columns < 1) io::refuse("a grid needs at least one column, not ", columns);
  if (gap < 0 || gap > max_gap) io::refuse("the gap in a grid is 0 to ", max_gap, " pixels, not ", gap);
  const std::int64_t height = images.dim(-3);
  const std::int64_t width = images.dim(-2);
  const io::PictureSize grid{(count + columns - 1) / columns * (height + gap) - gap, columns * (width + gap) - gap,
                             static_cast<int>(images.dim(-1))};
  io::check_picture_size(grid.height, grid.width);

  std::vector<std::uint8_t> samples(static_cast<std::size_t>(grid.height * grid.width * grid.channels), gap_grey);
  const std::vector<double> values = images.to_vector();
  const std::int64_t line = width * grid.channels;
  for (std::int64_t image = 0; image < count; ++image) {
    for (std::int64_t row = 0; row < height; ++row) {
      const std::int64_t pixel =
          (image / columns * (height + gap) + row) * grid.width + image % columns * (width + gap);
      const auto source = values.begin() + (image * height + row) * line;
      std::transform(source, source + line, samples.begin() + pixel * grid.channels,
                     [&](double value) { return to_sample(value, options.range); });
    }
  }
  return io::encode_png(grid, samples);
}

}  // namespace

void write_png(const std::filesystem::path& path, const Tensor& images, const PngOptions& options) {
  detail::write_file(path, io::about(path.native(), [&] { return encode_grid(images, options); }));
}

}  // namespace lockstep
