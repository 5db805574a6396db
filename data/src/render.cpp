#include <algorithm>
#include <cmath>
#include <numeric>

#include "collection.hpp"

// Plain loops and no ops, since this runs on the loader's thread.
namespace lockstep::io {
namespace {

/// The weights of the input positions from `first` on in one output position.
struct Taps {
  std::int64_t first = 0;
  std::vector<double> weights;
};

/// A triangle on the half-pixel grid, as wide as the scale where that shrinks: Pillow's bilinear filter.
std::vector<Taps> triangle_taps(std::int64_t from, std::int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double reach = std::max(scale, 1.0);
  std::vector<Taps> all(static_cast<std::size_t>(to));
  for (std::int64_t output = 0; output < to; ++output) {
    const double centre = (static_cast<double>(output) + 0.5) * scale - 0.5;
    Taps& taps = all[output];
    taps.first = std::max<std::int64_t>(0, static_cast<std::int64_t>(std::floor(centre - reach)) + 1);
    for (std::int64_t input = taps.first; input < from && static_cast<double>(input) < centre + reach; ++input) {
      taps.weights.push_back(1 - std::abs(static_cast<double>(input) - centre) / reach);
    }
    const double total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0);
    for (double& weight : taps.weights) weight /= total;
  }
  return all;
}

double weighted_sum(const Taps& taps, const float* line, std::int64_t stride) {
  double sum = 0;
  const float* const first = line + taps.first * stride;
  for (std::int64_t tap = 0; tap < std::ssize(taps.weights); ++tap) sum += taps.weights[tap] * first[tap * stride];
  return sum;
}

/// Hands out a picture's rows from 0 for black to 1 for white, one channel after the other, without alpha.
class RowReader {
 public:
  RowReader(const Picture& picture, bool keep_colour)
      : picture_(picture),
        width_(static_cast<std::size_t>(picture.size.width)),
        planes_(keep_colour && picture.size.has_colour() ? 3 : 1),
        stored_(width_),
        row_(width_ * picture.size.channels) {}

  int planes() const { return planes_; }

  const float* read(std::int64_t row) {
    const int channels = picture_.size.channels;
    for (int channel = 0; channel < channels; ++channel) {
      decode<double>(picture_.encoding, picture_.first + row * picture_.row_stride + channel * picture_.channel_stride,
                     picture_.column_stride, stored_);
      // Rounding to f32 here makes 51 of 255, 13107 of 65535 and 0.2 in either precision the same number.
      std::ranges::transform(stored_, plane(channel).begin(), [&](double value) {
        return static_cast<float>((value - picture_.black) / (picture_.white - picture_.black));
      });
    }
    if (picture_.size.has_alpha()) {
      for (int channel = 0; channel < channels - 1; ++channel) {
        std::ranges::transform(plane(channel), plane(channels - 1), plane(channel).begin(), std::multiplies());
      }
    }
    if (planes_ == 1 && picture_.size.has_colour()) turn_grey();
    return row_.data();
  }

 private:
  std::span<float> plane(int channel) { return std::span(row_).subspan(channel * width_, width_); }

  /// By the weights of ITU-R BT.601.
  void turn_grey() {
    for (std::size_t column = 0; column < width_; ++column) {
      row_[column] = static_cast<float>(0.299 * plane(0)[column] + 0.587 * plane(1)[column] + 0.114 * plane(2)[column]);
    }
  }

  const Picture& picture_;
  std::size_t width_;
  int planes_;
  std::vector<double> stored_;
  std::vector<float> row_;
};

}  // namespace

void render(const Picture& picture, const PictureSize& size, const ValueRange& range, std::span<float> values) {
  RowReader rows(picture, size.has_colour());
  const std::int64_t planes = rows.planes();
  const std::int64_t line = size.width * planes;

  const std::vector<Taps> across = triangle_taps(picture.size.width, size.width);
  std::vector<float> narrowed(static_cast<std::size_t>(picture.size.height * line));
  auto next = narrowed.begin();
  for (std::int64_t row = 0; row < picture.size.height; ++row) {
    const float* const stored = rows.read(row);
    for (const Taps& taps : across) {
      for (std::int64_t plane = 0; plane < planes; ++plane) {
        *next++ = static_cast<float>(weighted_sum(taps, stored + plane * picture.size.width, 1));
      }
    }
  }

  auto value = values.begin();
  for (const Taps& taps : triangle_taps(picture.size.height, size.height)) {
    for (std::int64_t place = 0; place < line; ++place) {
      const double unit = weighted_sum(taps, narrowed.data() + place, line);
      if (!std::isfinite(unit)) refuse("holds a value that is not finite");
      value = std::fill_n(value, size.channels / planes,
                          static_cast<float>(range.black + unit * (range.white - range.black)));
    }
  }
}

}  // namespace lockstep::io
