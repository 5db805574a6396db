#include "kernels/convolution/bands.hpp"

#include <numeric>

namespace lockstep::detail::kernels {

BandAxis::BandAxis(const Correlation& correlation, std::int64_t Size2::* axis) : step_(correlation.step.*axis) {
  for (const Phase& phase : correlation.phases) {
    for (const Tap& tap : phase.taps) offsets_.push_back(tap.offset.*axis);
  }
  if (offsets_.empty()) offsets_.push_back(0);
  std::ranges::sort(offsets_);
  offsets_.erase(std::ranges::unique(offsets_).begin(), offsets_.end());
}

void BandAxis::read_from_stage(std::int64_t positions) {
  held_ = (positions - 1) * step_ + reach();
  if (held_ <= positions * std::ssize(offsets_)) return runs_.push_back({0, 0, held_});
  by_tap_ = positions;
  held_ = 0;
  const std::int64_t count = step_ == 1 ? positions : 1;
  for (const std::int64_t offset : offsets_) {
    for (std::int64_t position = 0; position < positions; position += count, held_ += count) {
      runs_.push_back({held_, position * step_ + offset - least(), count});
    }
  }
}

std::int64_t BandAxis::place_of(std::int64_t offset) const {
  return by_tap_ > 0 ? (std::ranges::lower_bound(offsets_, offset) - offsets_.begin()) * by_tap_ : offset - least();
}

std::size_t bytes_of(const std::vector<PhaseTables>& phases) {
  std::size_t bytes = 0;
  for (const auto& [source, result, terms] : phases) bytes += bytes_of(source) + bytes_of(result) + bytes_of(terms);
  return bytes;
}

Bands::Bands(const Correlation& correlation, std::int64_t positions, std::int64_t shares, std::int64_t staged_pixel)
    : batch_(correlation.batch),
      channels_(correlation.channels),
      filters_(correlation.filters),
      source_(correlation.source),
      result_(correlation.result),
      extent_(correlation.extent()),
      step_(correlation.step),
      spacing_(correlation.spacing),
      rows_(correlation, &Size2::height),
      columns_(correlation, &Size2::width),
      size_(extent_),
      pixel_(staged_pixel > 0 ? staged_pixel : channels_) {
  const std::int64_t shares_per_image = batch_ >= 4 * shares ? 1 : shares / std::gcd(batch_, shares);
  if (area(extent_) <= positions && shares_per_image == 1) {
    images_ = even_block(divide_up(batch_, shares), positions / area(extent_));
  } else if (extent_.width <= 4 * positions && extent_.height >= shares_per_image) {
    // No fewer lines than neighbouring bands have in common.
    const std::int64_t lines = std::max(positions / extent_.width, rows_.overlap() / step_.height);
    size_.height = even_block(divide_up(extent_.height, shares_per_image), lines);
  } else {
    size_ = {1, even_block(divide_up(extent_.width, shares_per_image), std::max(positions, columns_.overlap()))};
  }
  down_ = divide_up(extent_.height, size_.height);
  across_ = divide_up(extent_.width, size_.width);

  const auto reads_padding = [&](const BandAxis& taps, std::int64_t Size2::* axis) {
    return taps.least() < 0 || (extent_.*axis - 1) * step_.*axis + taps.least() + taps.reach() > source_.*axis;
  };
  staged_ = staged_pixel > 0 || reads_padding(rows_, &Size2::height) || reads_padding(columns_, &Size2::width);
  if (staged_) {
    rows_.read_from_stage(size_.height);
    columns_.read_from_stage(size_.width);
  } else {
    rows_.read_in_place(source_.height);
    columns_.read_in_place(source_.width);
  }
}

Band Bands::operator[](std::int64_t index) const {
  return {block_of(batch_, images_, index / across_ / down_),
          block_of(extent_.height, size_.height, index / across_ % down_),
          block_of(extent_.width, size_.width, index % across_)};
}

std::int64_t Bands::positions(const Band& band, const Phase& phase) {
  return band.images.count() * (std::min(band.lines.end, phase.extent.height) - band.lines.first) *
         (std::min(band.columns.end, phase.extent.width) - band.columns.first);
}

std::vector<std::int64_t> Bands::offsets(const Phase& phase, Size2 image, Size2 origin, Size2 step,
                                         std::int64_t pixel) const {
  std::vector<std::int64_t> table;
  for (std::int64_t index = 0; index < images_; ++index) {
    for (std::int64_t row = 0; row < std::min(size_.height, phase.extent.height); ++row) {
      const std::int64_t start =
          (index * image.height + origin.height + row * step.height) * image.width + origin.width;
      for (std::int64_t column = 0; column < std::min(size_.width, phase.extent.width); ++column) {
        table.push_back((start + column * step.width) * pixel);
      }
    }
  }
  return table;
}

std::vector<std::int64_t> Bands::source_offsets(const Phase& phase) const {
  return offsets(phase, held(), 0, {rows_.step(), columns_.step()}, pixel_);
}

std::vector<std::int64_t> Bands::result_offsets(const Phase& phase) const {
  return offsets(phase, result_, phase.origin, spacing_, filters_);
}

std::int64_t Bands::tap_offset(const Tap& tap) const {
  return (rows_.place_of(tap.offset.height) * held_width() + columns_.place_of(tap.offset.width)) * pixel_;
}

std::int64_t Bands::result_start(const Band& band) const {
  const std::int64_t row = band.images.first * result_.height + band.lines.first * spacing_.height;
  return (row * result_.width + band.columns.first * spacing_.width) * filters_;
}

Size2 Bands::source_corner(const Band& band) const {
  return {band.lines.first * step_.height + rows_.least(), band.columns.first * step_.width + columns_.least()};
}

std::int64_t Bands::source_start(const Band& band) const {
  const Size2 corner = source_corner(band);
  const std::int64_t row =
      band.images.first * source_.height + std::clamp<std::int64_t>(corner.height, 0, source_.height - 1);
  return (row * source_.width + std::clamp<std::int64_t>(corner.width, 0, source_.width - 1)) * channels_;
}

const float* Bands::source(const Band& band, const float* whole, float* stage) const {
  if (staged_) {
    fill_stage(band, whole, stage,
               [&](const float* from, std::int64_t count, float* to) { std::copy_n(from, count * channels_, to); });
    return stage;
  }
  return whole + source_start(band);
}

}  // namespace lockstep::detail::kernels
