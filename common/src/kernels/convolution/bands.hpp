#pragma once

#include <cstdint>
#include <vector>

#include "kernels/convolution/correlation.hpp"
#include "kernels/matmul/blocking.hpp"

namespace lockstep::detail::kernels {

/// Some whole images, some whole lines of one image, or a part of one line, in positions of a correlation.
struct Band {
  Range images;
  Range lines;
  Range columns;
};

/// How the rows, or the columns, of a band's source lie where it is read. Mostly they lie as in the image. Where a
/// large dilation or stride would leave most of those unread, a stage holds instead what each tap reads, tap after tap.
class BandAxis {
 public:
  /// Source pixels, counted from the first that the band reads, which are held side by side from `held` on.
  struct Run {
    std::int64_t held;
    std::int64_t source;
    std::int64_t count;
  };

  BandAxis(const Correlation& correlation, std::int64_t Size2::* axis);

  /// The least offset of any tap, and the span of all.
  std::int64_t least() const { return offsets_.front(); }
  std::int64_t reach() const { return offsets_.back() - least() + 1; }
  /// How many pixels neighbouring bands have in common, as far as the taps read them.
  std::int64_t overlap() const { return std::min(reach() - 1, 2 * std::ssize(offsets_)); }

  void read_in_place(std::int64_t size) { held_ = size; }
  /// For bands of this many positions.
  void read_from_stage(std::int64_t positions);

  std::int64_t held() const { return held_; }
  /// From one position's window to the next, and from a window to its tap, in held pixels.
  std::int64_t step() const { return by_tap_ > 0 ? 1 : step_; }
  std::int64_t place_of(std::int64_t offset) const;
  const std::vector<Run>& runs() const { return runs_; }

 private:
  /// Rising, each once.
  std::vector<std::int64_t> offsets_;
  std::int64_t step_;
  std::int64_t held_ = 0;
  /// How many pixels each tap has to itself, or 0.
  std::int64_t by_tap_ = 0;
  std::vector<Run> runs_;
};

/// What a kernel keeps for each phase: a band's `source_offsets` and `result_offsets`, and the offsets of a sum's
/// terms.
struct PhaseTables {
  std::vector<std::int64_t> source, result, terms;
};

std::size_t bytes_of(const std::vector<PhaseTables>& phases);

/// Cuts a correlation into bands that all share one set of offset tables: a smaller band uses their first entries. A
/// band reads its source from a stage, a copy that has the padding written out, or in place if it needs none.
class Bands {
 public:
  /// Bands have about `positions` positions, and come in a multiple of `shares` where they can. With `staged_pixel`,
  /// there is always a stage, and its pixels have that many floats.
  Bands(const Correlation& correlation, std::int64_t positions, std::int64_t shares, std::int64_t staged_pixel = 0);

  std::int64_t count() const { return divide_up(batch_, images_) * down_ * across_; }
  Band operator[](std::int64_t index) const;
  std::int64_t most_positions() const { return images_ * area(size_); }
  static std::int64_t positions(const Band& band, const Phase& phase);
  /// In floats.
  std::int64_t stage_size() const { return staged_ ? images_ * area(held()) * pixel_ : 0; }

  /// From the start of a band's source to each position's window, and from there to a tap.
  std::vector<std::int64_t> source_offsets(const Phase& phase) const;
  std::int64_t tap_offset(const Tap& tap) const;
  /// From `result_start` to each position's pixel.
  std::vector<std::int64_t> result_offsets(const Phase& phase) const;
  std::int64_t result_start(const Band& band) const;

  /// Where the first pixel that a band reads lies in the source, or the nearest one if that is padding.
  std::int64_t source_start(const Band& band) const;
  /// The start of a band's source, after copying it to `stage` if that is needed.
  const float* source(const Band& band, const float* whole, float* stage) const;

  /// Zeroes the padding in `stage`, and leaves the rest to `fill(source pixels, count, staged pixels)`, line by line.
  template <class Fill>
  void fill_stage(const Band& band, const float* whole, float* stage, const Fill& fill) const {
    const Size2 corner = source_corner(band);
    const std::int64_t height = (band.lines.count() - 1) * step_.height + rows_.reach();
    for (std::int64_t image = band.images.first; image < band.images.end; ++image) {
      for (const BandAxis::Run& rows : rows_.runs()) {
        for (std::int64_t index = 0; index < std::min(rows.count, height - rows.source); ++index) {
          const std::int64_t row = corner.height + rows.source + index;
          float* to = stage + ((image - band.images.first) * rows_.held() + rows.held + index) * held_width() * pixel_;
          if (row < 0 || row >= source_.height) {
            std::fill_n(to, held_width() * pixel_, 0.0F);
          } else {
            fill_line(whole + (image * source_.height + row) * source_.width * channels_, corner.width, to, fill);
          }
        }
      }
    }
  }
  std::int64_t held_width() const { return columns_.held(); }

 private:
  template <class Fill>
  void fill_line(const float* pixels, std::int64_t corner, float* line_stage, const Fill& fill) const {
    for (const BandAxis::Run& run : columns_.runs()) {
      const std::int64_t first = corner + run.source;
      const std::int64_t left = std::clamp<std::int64_t>(-first, 0, run.count);
      const std::int64_t right = std::clamp(source_.width - first, left, run.count);
      float* to = line_stage + run.held * pixel_;
      std::fill_n(to, left * pixel_, 0.0F);
      if (left < right) fill(pixels + (first + left) * channels_, right - left, to + left * pixel_);
      std::fill(to + right * pixel_, to + run.count * pixel_, 0.0F);
    }
  }

  Size2 held() const { return {rows_.held(), columns_.held()}; }
  Size2 source_corner(const Band& band) const;
  std::vector<std::int64_t> offsets(const Phase& phase, Size2 image, Size2 origin, Size2 step,
                                    std::int64_t pixel) const;

  std::int64_t batch_, channels_, filters_;
  Size2 source_, result_, extent_, step_, spacing_;
  BandAxis rows_, columns_;
  std::int64_t images_ = 1;
  Size2 size_;
  std::int64_t down_, across_;
  bool staged_;
  /// The size of a pixel where the source is read.
  std::int64_t pixel_;
};

}  // namespace lockstep::detail::kernels
